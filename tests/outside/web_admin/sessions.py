"""Sessions that end, other ports of the host, and a TLS proxy."""

import socket
import subprocess
import unittest

from support import BrowserTest, expect, spawn, wait_until

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem;
    ssl_certificate_key key.pem;
    location / {{ proxy_pass {admin}; }}
  }}
}}
"""


class Sessions(BrowserTest):
    def test_a_half_filled_form_outlasts_a_restart(self):
        typed = {"Name": "kept", "URL": self.endpoint.url, "Secret": "my own secret", "Body": "one\ntwo"}
        self.visit("/new-webhook")
        self.fill(typed)
        self.mqhook.stop()
        self.press("Create webhook")
        self.shows("mqhook did not answer")
        self.mqhook.start()
        self.press("Create webhook")
        self.field("Admin token").fill("wrong")
        self.press("Sign in")
        self.shows("mqhook does not know that token")
        self.field("Admin token").fill(self.mqhook.token)
        self.press("Sign in")
        self.lacks("Your session has ended")
        for label, value in typed.items():
            expect(self.field(label)).to_have_value(value)
        self.press("Create webhook")
        expect(self.page.locator("#shown-secret")).to_have_text("my own secret")

    def test_a_pasted_secret_outlasts_the_session(self):
        self.visit("/sources/webhook")
        self.press("Use the sender’s secret")
        self.field("New secret").fill("theirs")
        self.page.context.clear_cookies()
        self.press("Set secret")
        self.type_token(self.page)
        self.press("Set secret")
        expect(self.page.locator("#shown-secret")).to_have_text("theirs")

    def test_a_page_says_that_its_session_has_ended_and_goes_on_after_signing_in(self):
        self.mqhook.restart()
        self.create_webhook()
        self.press("Sign in again")
        self.type_token(self.page)
        self.shows("door/#")
        self.lacks("out of date")

    def test_an_older_tab_signs_out(self):
        # First after the session was replaced by another, and then after that one has ended too.
        newer, ended = self.new_tab("/"), self.new_tab("/")
        self.press("Sign out", newer)
        expect(newer.get_by_role("heading", name="mqhook")).to_be_visible()
        self.sign_in(newer, self.mqhook.url)
        for tab in [self.page, ended]:
            self.press("Sign out", tab)
            expect(tab).to_have_url(f"{self.mqhook.url}/sign-in")
        newer.reload()
        expect(newer).to_have_url(f"{self.mqhook.url}/sign-in")

    def test_another_port_gets_the_cookie_and_can_do_nothing_with_it(self):
        self.create_webhook()
        self.assertEqual(self.page.evaluate("document.cookie"), "")
        self.page.goto(self.endpoint.url)
        self.assertEqual(self.page.evaluate("localStorage.length"), 0)
        cookie = self.endpoint.next_request()[1]["Cookie"]
        self.assertIn("mqhook_session", cookie)
        _, answer = self.mqhook.request("admin", "GET", "/webhooks/door", None, {"Cookie": cookie})
        self.assertNotRegex(answer, "door|csrf")

    def test_behind_nginx_with_tls_the_cookie_is_secure_and_forms_work(self):
        proxy = self.start_nginx()
        context = self.new_context(ignore_https_errors=True)
        self.page = context.new_page()
        self.sign_in(self.page, f"{proxy}/new-source")
        [cookie] = context.cookies()
        self.assertEqual((cookie["secure"], cookie["httpOnly"], cookie["sameSite"]), (True, True, "Strict"))
        self.fill({"Name": "shop"})
        self.press("Create source")
        self.shows("Created shop")
        expect(self.page).to_have_url(f"{proxy}/sources/shop")
        self.page.wait_for_load_state()

        # The proxy now answers 502 with a page of its own.
        self.mqhook.stop()
        self.shows("mqhook does not answer")
        self.mqhook.start()
        self.press("Sign in again")
        self.type_token(self.page)
        self.lacks("out of date")
        self.press("Sign out")
        expect(self.page).to_have_url(f"{proxy}/sign-in")
        self.assertEqual(context.cookies(), [])

    def start_nginx(self):
        directory = self.mqhook.directory
        certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
        subprocess.run(["openssl", *certificate.split()], cwd=directory, check=True, capture_output=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (directory / "nginx.conf").write_text(NGINX.format(port=port, admin=self.mqhook.url))
        nginx = spawn(["/usr/sbin/nginx", "-p", directory, "-c", "nginx.conf", "-e", "nginx.log"])
        self.addCleanup(nginx.wait)
        self.addCleanup(nginx.terminate)
        wait_until((directory / "nginx.pid").exists)
        return f"https://127.0.0.1:{port}"


unittest.main()
