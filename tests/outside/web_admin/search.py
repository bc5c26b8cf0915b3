"""A search finds what it says, and a replay takes exactly that."""

import unittest

from support import BrowserTest, expect, wait_until


class Search(BrowserTest):
    def search(self, values):
        self.fill(values)
        with self.page.expect_navigation():
            self.press("Search")

    def finds(self, count):
        expect(self.page.locator("tbody tr")).to_have_count(count)

    def replay_what_was_found(self):
        self.press("Replay what was found")
        self.press("Replay", self.page.get_by_role("dialog"))

    def bodies_once_drained(self):
        wait_until(lambda: all(webhook["queued"] == 0 for webhook in self.mqhook.api("GET", "/webhooks")["items"]))
        return [self.endpoint.next_request()[2].decode() for _ in range(self.endpoint.requests.qsize())]

    def test_a_replay_takes_the_matches_on_every_page_and_no_others(self):
        self.create_webhook()
        self.create_webhook(name="other", topics="door/back")
        wanted = [f"a&b=c #{number}" for number in range(60)]
        self.mqhook.publish("door/back", *wanted, "closed")
        self.mqhook.publish("door/front", "a&b=c #front")
        self.assertEqual(len(self.bodies_once_drained()), 123)

        self.visit("/deliveries?webhook=door")
        self.search({"Text in the payload": "a&b=c #", "Topic": "+/back", "HTTP status": "2xx"})
        self.finds(50)
        self.follow("Delivered")
        self.follow("Next page")
        self.finds(10)
        self.replay_what_was_found()
        self.shows("Queued 60 deliveries again")
        self.assertEqual(self.bodies_once_drained(), wanted)
        expect(self.field("Text in the payload")).to_have_value("a&b=c #")

    def test_a_time_can_be_an_age_and_a_mistake_stays_in_the_form(self):
        self.create_webhook(paused=True)
        self.mqhook.publish("door/back", "open")
        self.visit("/deliveries")
        self.search({"Received since": "yesterday"})
        self.shows('Received since: "yesterday" is not a time')
        expect(self.field("Received since")).to_have_value("yesterday")
        expect(self.button("Replay what was found")).to_be_hidden()
        self.search({"Received since": "2h", "Topic": "door/#/x"})
        self.shows("Topic: ")
        self.search({"Topic": ""})
        self.finds(1)
        self.search({"Received before": "1h"})
        self.shows("Nothing was found")

    def test_a_refresh_keeps_what_is_being_typed(self):
        self.create_webhook()
        self.visit("/deliveries")
        self.fill({"Topic": "door/"})
        self.mqhook.publish("door/back", "open")
        self.shows("door/back")
        self.page.keyboard.type("#")
        expect(self.field("Topic")).to_have_value("door/#")

    def test_pushes_are_found_and_published_again(self):
        self.create_webhook(topics="inbound/shop")
        secret = self.mqhook.api("POST", "/sources", name="shop", scheme="token")["secret"]
        pushes = ['{"id": "a", "state": "paid"}', '{"id": "b", "state": "void"}', '{"id": "c", "state": "paid"}']
        for push in pushes:
            self.mqhook.push("shop", secret, push)
        wait_until(lambda: self.mqhook.api("GET", "/sources/shop")["unpublished"] == 0)
        self.assertEqual(self.bodies_once_drained(), pushes)

        self.visit("/sources/shop")
        self.press("Replay", self.page.get_by_role("row").filter(has_text="void"))
        self.shows("Publishing 1 push again")
        self.assertEqual(self.bodies_once_drained(), [pushes[1]])

        self.follow("Search")
        self.search({"Text in the payload": "paid"})
        self.finds(2)
        self.replay_what_was_found()
        self.shows("Publishing 2 pushes again")
        self.assertEqual(self.bodies_once_drained(), [pushes[0], pushes[2]])

        self.press("Replay", self.page.get_by_role("row").filter(has_text='"c"'))
        self.shows("Publishing 1 push again")
        self.assertEqual(self.bodies_once_drained(), [pushes[2]])
        self.finds(2)
        self.search({"Id in the payload": "a"})
        self.finds(1)


unittest.main()
