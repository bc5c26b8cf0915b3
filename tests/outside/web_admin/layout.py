"""Every page fits its screen and can be read, in light and dark, with the longest names that are allowed."""

import unittest
from pathlib import Path

from support import BrowserTest, expect, wait_until

AXE = Path(__file__).parents[3] / "target/outside/node_modules/axe-core/axe.min.js"
VIOLATIONS = """async () => {
  const { violations } = await axe.run({ runOnly: ['wcag2a', 'wcag2aa'] });
  return violations.flatMap(({ id, nodes }) => nodes.map(node => `${id}: ${node.html} ${node.failureSummary}`));
}"""
OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll('.card')]
  .filter(element => element.scrollWidth > element.clientWidth).map(element => element.outerHTML.slice(0, 200))"""
LONG = "W" * 64


class Layout(BrowserTest):
    def paths(self):
        """Of all pages, with something to show on each."""
        self.endpoint.status = 400
        self.create_webhook(name=LONG, topics=["door/#", "x" * 200], retry=[])
        self.create_webhook(paused=True, when="payload")
        secret = self.mqhook.api("POST", "/sources", name=LONG, scheme="token")["secret"]
        self.mqhook.push(LONG, secret, "y" * 300)
        self.mqhook.push(LONG, "wrong", "{}")
        self.mqhook.api("POST", "/tokens", name=LONG, role="emit")
        self.mqhook.api("POST", "/users", name=LONG, password="a long password", read=["x" * 200], deny=["x" * 200])
        self.mqhook.leave_session("c" * 120, "door/#")
        self.mqhook.publish("door/" + "z" * 200, "open\0")
        wait_until(lambda: self.mqhook.api("GET", f"/webhooks/{LONG}")["dead"] == 1)
        [dead] = self.mqhook.api("GET", "/deliveries?state=dead")["items"]
        return [
            *["/", "/webhooks", f"/webhooks/{LONG}", f"/webhooks/{LONG}/edit", "/deliveries", f"/deliveries/{dead['id']}"],
            *["/sources", f"/sources/{LONG}", "/sources/webhook", "/new-source", "/live", "/nope", "/sign-in"],
            *["/access", "/new-webhook", "/deliveries?q=open", f"/sources/{LONG}/pushes?q=y", f"/sources/{LONG}/edit"],
        ]

    def test_every_page_fits_a_phone_a_tablet_and_a_desktop(self):
        for path in self.paths():
            self.visit(path)
            for width in [360, 900, 1280]:
                self.page.set_viewport_size({"width": width, "height": 800})
                with self.subTest(path=path, width=width):
                    self.assertEqual(self.page.evaluate(OVERFLOWING), [])

    def test_every_page_meets_wcag_aa_in_light_and_dark(self):
        for path in self.paths():
            self.visit(path)
            self.page.evaluate(AXE.read_text())
            for scheme in ["light", "dark"]:
                self.page.emulate_media(color_scheme=scheme)
                with self.subTest(path=path, scheme=scheme):
                    self.assertEqual(self.page.evaluate(VIOLATIONS), [])

    def test_an_unknown_address_gets_a_page_and_charts_have_a_time_axis(self):
        self.visit("/nope")
        expect(self.page.get_by_role("heading", name="Not found")).to_be_visible()
        self.follow("Go to the overview")
        self.follow("24 hours")
        expect(self.page.locator(".axis span").first).to_have_text("24 hours ago")


unittest.main()
