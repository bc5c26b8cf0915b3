"""Tokens, broker users and sessions, and what the role `read` is offered."""

import unittest

from paho.mqtt import MQTTException
from support import BrowserTest, expect, wait_until

LOGIN = {"username": "lamp", "password": "a long password"}


class Access(BrowserTest):
    def setUp(self):
        super().setUp()
        self.visit("/access")
        self.dialog = self.page.get_by_role("dialog")

    def row(self, section, text):
        return self.page.locator(f"#{section} tbody tr").filter(has_text=text)

    def status_with(self, token, path):
        return self.mqhook.request("admin", "GET", path, None, {"Authorization": f"Bearer {token}"})[0]

    def sessions(self):
        return {(session["client_id"], session["user"]) for session in self.mqhook.api("GET", "/sessions")["items"]}

    def test_a_token_is_shown_once_has_its_role_and_ends_when_it_is_deleted(self):
        self.press("New token")
        self.field("Name", self.dialog).fill("no spaces")
        self.dialog.get_by_role("combobox").select_option("metrics")
        self.press("Create")
        self.shows("Not done")
        self.field("Name", self.dialog).fill("prometheus")
        self.press("Create")
        token = self.page.locator("#shown-secret").inner_text()
        self.assertEqual([self.status_with(token, path) for path in ["/metrics", "/api/v1/webhooks"]], [200, 403])
        self.page.reload()
        expect(self.row("tokens", "prometheus")).to_contain_text("metrics")
        self.assertNotIn(token, self.page.content())

        self.press("Delete")
        self.press("Delete", self.dialog)
        self.shows("Deleted the token prometheus")
        self.assertEqual(self.status_with(token, "/metrics"), 401)

    def test_a_user_is_saved_with_its_topics_and_logs_in_until_it_is_removed(self):
        self.create_webhook()
        self.press("Add a user")
        typed = {"Name": "lamp", "Password": LOGIN["password"], "May publish on": "door/#/x", "Except": "door/safe"}
        for label, value in typed.items():
            self.field(label, self.dialog).fill(value)
        self.press("Save")
        self.shows("Not done")
        self.field("May publish on", self.dialog).fill("door/+\n\n lamps/%u \n")
        self.press("Save")
        self.shows("Saved the user lamp")
        [user] = self.mqhook.api("GET", "/users")["items"]
        self.assertEqual([user["read"], user["write"], user["deny"]], [[], ["door/+", "lamps/%u"], ["door/safe"]])
        self.mqhook.publish("door/back", "open", auth=LOGIN)
        self.assertEqual(self.endpoint.next_request()[2], b"open")

        # Without any user, the broker would ignore logins.
        self.mqhook.api("POST", "/users", name="other", password="another password")
        self.press("Remove", self.row("users", "lamp"))
        self.press("Remove", self.dialog)
        self.shows("Removed the user lamp")
        with self.assertRaises(MQTTException):
            self.mqhook.publish("door/back", "open", auth=LOGIN)

    def test_sessions_appear_by_themselves_and_only_the_chosen_one_is_discarded(self):
        self.mqhook.api("POST", "/users", name="lamp", password=LOGIN["password"])
        self.mqhook.leave_session("hall light", "door/#")
        self.mqhook.leave_session("hall light", "door/#", **LOGIN)
        self.mqhook.publish("door/back", "open", "closed")
        expect(self.row("sessions", "anonymous").get_by_role("cell").nth(1)).to_have_text("2")

        # The list changes behind the open dialog.
        self.press("Discard", self.row("sessions", "anonymous"))
        self.mqhook.leave_session("attic", "door/#")
        expect(self.row("sessions", "attic")).to_be_visible()
        self.press("Discard", self.dialog)
        self.shows("Discarded the session")
        self.assertEqual(self.sessions(), {("hall light", "lamp"), ("attic", None)})

    def test_the_role_read_sees_every_list_and_is_offered_no_action(self):
        self.endpoint.status = 400
        self.create_webhook(retry=[])
        self.create_webhook(name="paused", paused=True)
        self.mqhook.api("POST", "/users", name="lamp", password=LOGIN["password"])
        self.mqhook.leave_session("hall", "door/#")
        self.mqhook.push("shop", self.mqhook.api("POST", "/sources", name="shop", scheme="token")["secret"], "an order")
        self.mqhook.publish("door/back", "open")
        wait_until(lambda: self.mqhook.api("GET", "/webhooks/door")["dead"] == 1)
        deliveries = self.mqhook.api("GET", "/deliveries")["items"]
        token = self.mqhook.api("POST", "/tokens", name="wallboard", role="read")["token"]
        self.page = self.new_context().new_page()
        self.sign_in(self.page, self.mqhook.url, token)

        for path, text in {
            "/": "1 dead letter",
            "/webhooks": "door/#",
            "/webhooks/door": "door/back",
            "/webhooks/paused": "door/back",
            "/webhooks/door/edit": "Edit door",
            "/new-webhook": "New webhook",
            "/new-source": "New source",
            "/deliveries?q=open": "door/back",
            "/deliveries?webhook=door&state=dead": "door/back",
            **{f"/deliveries/{delivery['id']}": "open" for delivery in deliveries},
            "/sources": "shop",
            "/sources/shop": "an order",
            "/sources/shop/pushes?q=order": "an order",
            "/access": "hall",
        }.items():
            with self.subTest(path=path):
                self.visit(path)
                self.shows(text)
                self.shows("you can look but change nothing")
                offered = self.page.locator("main :is(button, a.button):visible").all_inner_texts()
                self.assertLessEqual(set(offered), {"Copy", "Search", "Find"})
                self.assertEqual(self.page.locator("main form[method=post]").count(), 0)
        self.lacks("wallboard")

        self.follow("Live")
        self.mqhook.publish("garden/rain", "3")
        self.shows("garden/rain")
        self.lacks("Make a webhook")
        self.mqhook.api("DELETE", "/tokens/wallboard")
        self.shows("Your session has ended")


unittest.main()
