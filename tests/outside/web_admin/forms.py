"""Forms neither lose nor misread what was typed."""

import re
import unittest

from support import BrowserTest, expect


class Forms(BrowserTest):
    def refused_at(self, label, cause):
        control = self.field(label)
        expect(control).to_have_attribute("aria-invalid", "true")
        expect(control).to_be_focused()
        expect(control).to_have_accessible_description(cause)

    def test_what_could_be_misread_is_refused_at_its_field(self):
        self.visit("/new-webhook")
        self.fill({"Name": "door", "URL": self.endpoint.url})
        for label, typed, cause in [
            ("MQTT topics", "a/door, b/door", "not a list"),
            ("Retry after", "1s 5s", "several durations"),
            ("Headers", "X-A: 1\nx-a: 2", "twice"),
            ("Concurrency", "many", "whole number"),
            ("Also a success", "99999", "whole number"),
        ]:
            self.fill({label: typed})
            self.press("Create webhook")
            self.refused_at(label, re.compile(cause))
            expect(self.field(label)).to_have_value(typed)
            self.fill({label: ""})
        self.assertEqual(self.mqhook.api("GET", "/webhooks")["items"], [])

    def test_a_default_that_a_placeholder_names_can_be_typed(self):
        for kind in ["webhook", "source"]:
            self.visit(f"/new-{kind}")
            self.page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
            for control in self.page.locator("form [placeholder]:not([placeholder='']):not([placeholder^='e.g. ']):visible").all():
                control.fill(control.get_attribute("placeholder"))
            self.fill({"Name": "typed", "URL": self.endpoint.url} if kind == "webhook" else {"Name": "typed"})
            self.press(f"Create {kind}")
            expect(self.page.locator("#shown-secret")).to_contain_text("whsec_")
            self.assertIsNone(self.mqhook.api("GET", f"/{kind}s/typed")["rate_limit"])

    def test_two_open_forms_change_only_their_own_fields_and_enter_in_the_sample_saves_nothing(self):
        self.create_webhook(events="notify.*")
        self.visit("/webhooks/door/edit")
        self.mqhook.api("PATCH", "/webhooks/door", topics="window/+", timeout="7s", max_age="1h")
        self.fill({"Timeout": "9s", "Sample topic": "notify/entered"})
        self.field("Sample topic").press("Enter")
        self.press("Save")
        self.refused_at("Timeout", re.compile('changed to "7s"'))
        expect(self.page.locator("#preview")).to_contain_text("notify.entered")
        self.assertEqual(self.mqhook.api("GET", "/webhooks/door")["timeout"], "7s")
        self.press("Save")
        self.shows("Saved")
        saved = self.mqhook.api("GET", "/webhooks/door")
        self.assertEqual([saved["timeout"], saved["topics"], saved["max_age"]], ["9s", ["window/+"], "1h"])

    def test_the_form_of_a_deleted_webhook_keeps_what_was_typed(self):
        self.create_webhook()
        self.visit("/webhooks/door/edit")
        self.fill({"Body": "a long template"})
        self.mqhook.api("DELETE", "/webhooks/door")
        self.press("Save")
        self.shows("Not done: there is no webhook")
        expect(self.field("Body")).to_have_value("a long template")

    def test_a_dialog_that_was_opened_for_a_first_secret_replaces_none(self):
        self.visit("/sources/webhook")
        self.press("Use the sender’s secret")
        secret = self.mqhook.api("POST", "/sources/webhook/secret/rotate")["secret"]
        self.lacks("until it has a secret")
        self.press("Set secret")
        self.shows("Not done")
        self.press("Cancel")
        self.press("Reveal secret")
        expect(self.page.locator("#shown-secret")).to_have_text(secret)

    def test_a_custom_scheme_has_fields_that_are_checked(self):
        self.visit("/new-source")
        expect(self.field("Signature header")).to_be_hidden()
        self.field("Scheme").select_option("custom")
        self.fill({"Name": "shop", "Signature header": "X-A:", "Signed text": "{ts}.{body}", "Timestamp": "header: X-T"})
        self.fill({"Separator": " "})
        self.press("Create source")
        self.refused_at("Signature header", re.compile("X-A"))
        self.fill({"Signature header": "X-A"})
        self.press("Create source")
        self.refused_at("Timestamp", re.compile("X-T"))
        self.fill({"Timestamp": "header:X-T"})
        self.press("Create source")
        self.shows("Created shop")

        self.follow("Edit")
        self.field("Encoding").select_option("base64")
        self.press("Save")
        self.shows("Saved")
        scheme = self.mqhook.api("GET", "/sources/shop")["scheme"]
        wanted = {"signature_header": "X-A", "timestamp": "header:X-T", "separator": " ", "encoding": "base64"}
        self.assertEqual({key: scheme[key] for key in wanted}, wanted)

    def test_the_rotate_dialog_starts_at_its_field_and_the_page_shows_when_the_overlap_ends(self):
        self.create_webhook(scheme="standard")
        self.visit("/webhooks/door")
        self.press("Rotate secret")
        for control in [self.field("New secret"), self.page.get_by_role("combobox"), self.button("Cancel"), self.button("Rotate")]:
            expect(control).to_be_focused()
            self.page.keyboard.press("Tab")
        self.page.get_by_role("combobox").select_option("24h")
        self.press("Rotate")
        self.shows("The old secret ends")
        until = self.mqhook.api("GET", "/webhooks/door")["old_secret_until"]
        expect(self.page.locator("#settings time")).to_have_attribute("datetime", until)

    def test_a_recipe_fills_the_form_and_its_preview(self):
        self.visit("/new-webhook")
        self.press("Start from a recipe")
        self.follow("door-ntfy")
        expect(self.page.locator("#preview")).to_contain_text("Front door opened")
        self.fill({"URL": self.endpoint.url})
        self.press("Create webhook")
        self.shows("Created door-ntfy")
        self.mqhook.publish("zigbee2mqtt/Shed", '{"contact": false}')
        self.assertEqual(self.endpoint.next_request()[2], b"Shed opened")

    def test_a_recipe_fills_the_form_of_a_source(self):
        self.visit("/new-source")
        self.press("Start from a recipe")
        self.follow("button")
        expect(self.field("Scheme")).to_have_value("token")
        self.press("Create source")
        secret = self.page.locator("#shown-secret").inner_text()
        self.assertEqual(self.mqhook.request("ingest", "GET", f"/api/v1/sources/button/ingest?token={secret}", None, {})[0], 202)

    def test_the_form_of_a_simple_webhook_has_five_fields(self):
        self.visit("/new-webhook")
        expect(self.page.locator(".editor > .stack label:visible")).to_have_text(["Name", "Preset", "URL", "Events", "MQTT topics"])


unittest.main()
