"""The live view shows any message truthfully, and counts those that it does not show."""

import unittest

from support import BrowserTest, expect

HIDE = "Object.defineProperty(document, 'hidden', {value: true}); document.dispatchEvent(new Event('visibilitychange'))"
ACCOUNTED_FOR = """count => {
  const rows = [...document.querySelectorAll('.feed li')].map(row => Number(row.dataset.missed ?? 1));
  return rows.reduce((a, b) => a + b, Number(document.querySelector('#earlier strong').textContent)) === count;
}"""


class LiveView(BrowserTest):
    def setUp(self):
        super().setUp()
        self.visit("/live")

    def test_what_cannot_be_seen_is_shown_as_hex_or_escapes(self):
        for payload, shown in [
            (b"\x01\xff\xfe\x80", "01 ff fe 80"),
            ("a\0b\r\nc", r"a\0b\r\nc"),
            ("photo\u202egnp.exe", r"photo\u{202e}gnp.exe"),
            ("Z" + "\u0301" * 240, "Z" + "\u0301" * 3 + r"\u{301}" * 237),
            ("Küche 温度 🙂", "Küche 温度 🙂"),
        ]:
            self.mqhook.publish("a/\u202eb", payload)
            expect(self.page.locator(".feed code").first).to_have_text(shown)
        expect(self.page.locator(".feed strong").first).to_have_text(r"a/\u{202e}b")

    def test_what_arrives_during_a_hold_is_counted(self):
        self.press("Hold")
        for total in [150, 300, 450]:
            self.mqhook.publish("busy", *range(150))
            expect(self.page.locator("#waiting strong")).to_have_text(str(total))
        self.lacks("Nothing has arrived")
        self.press("Hold")
        self.assertTrue(self.page.evaluate(ACCOUNTED_FOR, 450))

    def test_a_hidden_tab_goes_on_and_a_restart_leaves_a_mark(self):
        self.page.evaluate(HIDE)
        self.mqhook.publish("door/back", "unseen")
        self.shows("unseen")
        self.mqhook.restart()
        self.press("Sign in again")
        self.type_token(self.page)
        self.shows("neither shown nor counted")

    def test_a_webhook_is_made_from_a_message(self):
        payload = '{"contact": false, "note": "a&b=c #+%20"}'
        self.mqhook.publish("zigbee2mqtt/Front door", payload)
        self.follow("Make a webhook from this message")
        expect(self.field("MQTT topics")).to_have_value("zigbee2mqtt/Front door")
        expect(self.page.locator("#preview")).to_contain_text("it would be sent")
        expect(self.page.locator("#preview")).to_contain_text(payload)
        self.fill({"URL": self.endpoint.url})
        self.press("Create webhook")
        self.shows("Created front-door")
        self.mqhook.publish("zigbee2mqtt/Front door", "again")
        self.assertEqual(self.endpoint.next_request()[2], b"again")

    def test_an_event_is_matched_by_its_name_and_a_binary_payload_is_not_passed_off_as_text(self):
        self.mqhook.publish("notify/parcel", '{"entity_label": "At the gate"}')
        self.follow("Make a webhook from this message")
        expect(self.field("Events")).to_have_value("notify.parcel")
        expect(self.page.locator("#preview")).to_contain_text("At the gate")

        self.visit("/live?filter=camera/%23")
        self.mqhook.publish("camera/gate", b"\xff\xd8")
        self.follow("Make a webhook from this message")
        self.shows("was not text, so type a sample")
        expect(self.field("MQTT topics")).to_have_value("camera/gate")


unittest.main()
