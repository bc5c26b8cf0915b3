"""What the browser tests share: a mqhook of their own, an endpoint, and Chromium.

Run one file with: MQHOOK=target/debug/mqhook target/outside/venv/bin/python tests/outside/web_admin/FILE.py
"""

import ctypes
import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from paho.mqtt import client as mqtt
from paho.mqtt import publish
from playwright.sync_api import expect, sync_playwright

TIMEOUT_S = 30
PROGRAM = Path(os.environ["MQHOOK"]).resolve()
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PR_SET_PDEATHSIG = 1

expect.set_options(timeout=TIMEOUT_S * 1000)


def spawn(command, **options):
    """Starts a process that ends with this one, however that ends."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(command, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL), **options)


def wait_until(holds):
    deadline = time.monotonic() + TIMEOUT_S
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


class Mqhook:
    """The real executable. It gets the same ports again when it is restarted."""

    def __init__(self, directory, settings=""):
        self.directory = Path(directory)
        (self.directory / "mqhook.toml").write_text(settings)
        self.addresses = dict.fromkeys(["admin", "broker", "ingest"], "127.0.0.1:0")
        self.start()
        self.url = f"http://{self.addresses['admin']}"
        self.token = (self.directory / "data/admin.token").read_text().strip()

    def environment(self):
        listen = {f"MQHOOK_{port.upper()}__LISTEN": address for port, address in self.addresses.items()}
        return {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}", "MQHOOK_DATA_DIR": f"{self.directory}/data", **listen}

    def start(self):
        with open(self.directory / "log", "a") as log:
            options = {"cwd": self.directory, "env": self.environment(), "stdout": subprocess.PIPE, "stderr": log}
            self.process = spawn([PROGRAM, "serve", "--json"], **options)
        announced = json.loads(self.process.stdout.readline() or self.fail_to_start())
        self.addresses = {port: announced[port] for port in self.addresses}

    def fail_to_start(self):
        raise AssertionError((self.directory / "log").read_text())

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT_S)

    def restart(self):
        self.stop()
        self.start()

    def request(self, port, method, path, body, headers):
        connection = HTTPConnection(self.addresses[port], timeout=TIMEOUT_S)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        answer = response.status, response.read().decode()
        connection.close()
        return answer

    def api(self, method, path, **fields):
        body = json.dumps(fields) if fields else None
        status, text = self.request("admin", method, f"/api/v1{path}", body, {"Authorization": f"Bearer {self.token}"})
        assert status < 300, text
        return text and json.loads(text)

    def push(self, source, token, body):
        """To a source with the token scheme. Gives the status."""
        path = f"/api/v1/sources/{source}/ingest"
        return self.request("ingest", "POST", path, body, {"Authorization": f"Bearer {token}"})[0]

    def publish(self, topic, *payloads, auth=None):
        host, port = self.addresses["broker"].split(":")
        publish.multiple([(topic, payload, 1) for payload in payloads], hostname=host, port=int(port), auth=auth)

    def leave_session(self, client_id, topic, username=None, password=None):
        """Subscribes with a persistent session, and disconnects."""
        host, port = self.addresses["broker"].split(":")
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=False, reconnect_on_failure=False)
        client.username_pw_set(username, password)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: client.disconnect()
        client.connect(host, int(port))
        client.loop_forever()


class Endpoint(ThreadingHTTPServer):
    """Answers with `status` and `body`, once `may_answer` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), EndpointHandler, bind_and_activate=False)
        self.request_queue_size = 128
        self.server_bind()
        self.server_activate()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.body = 200, "thanks"
        self.requests = queue.Queue()
        self.may_answer = threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_request(self):
        """Its path, headers and body."""
        return self.requests.get(timeout=TIMEOUT_S)

    def close(self):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class EndpointHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        self.server.requests.put((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
        self.server.may_answer.wait()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(self.server.body.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class BrowserTest(unittest.TestCase):
    """Each test has a new mqhook, and a page that is signed in to it. An error in a script fails the test."""

    settings = ""

    @classmethod
    def setUpClass(cls):
        chromium = shutil.which("chromium")
        assert chromium, "chromium is not on PATH; run tests/outside/install"
        cls.browser = cls.enterClassContext(sync_playwright()).chromium.launch(executable_path=chromium, args=QUIET)
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        self.mqhook = Mqhook(self.enterContext(tempfile.TemporaryDirectory()), self.settings)
        self.addCleanup(self.mqhook.stop)
        self.endpoint = Endpoint()
        self.addCleanup(self.endpoint.close)
        self.faults = []
        self.addCleanup(lambda: self.assertEqual(self.faults, []))
        self.page = self.new_context().new_page()
        self.sign_in(self.page, self.mqhook.url)

    def new_context(self, **options):
        context = self.browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.addCleanup(context.close)
        context.on("console", self.note_console)
        context.on("weberror", lambda error: self.faults.append(str(error.error)))
        context.on("dialog", lambda dialog: (self.faults.append("a script opened a dialog"), dialog.dismiss()))
        return context

    def note_console(self, message):
        # A violation of the content security policy is an error on the console. So is every refused form.
        if message.type in ("error", "warning") and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def sign_in(self, page, url, token=None):
        page.goto(url)
        self.type_token(page, token)
        expect(page.get_by_role("navigation", name="Main")).to_be_visible()
        # The page is drawn before its scripts have arrived, and a test may stop the server next.
        page.wait_for_load_state()

    def type_token(self, page, token=None):
        """By keyboard alone."""
        expect(page.get_by_label("Admin token")).to_be_focused()
        page.keyboard.insert_text(token or self.mqhook.token)
        page.keyboard.press("Enter")

    def visit(self, path, page=None):
        (page or self.page).goto(self.mqhook.url + path)

    def new_tab(self, path):
        tab = self.page.context.new_page()
        self.visit(path, tab)
        return tab

    def button(self, name, page=None):
        return (page or self.page).get_by_role("button", name=name, exact=True)

    def press(self, name, page=None):
        # A button does nothing until the page's scripts have arrived.
        button = self.button(name, page)
        expect(button).to_be_visible()
        button.page.wait_for_load_state()
        button.click()

    def follow(self, name):
        """Clicks a link, and waits for the page that it leads to."""
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=name, exact=True).first.click()

    def field(self, label, page=None):
        # Playwright counts the text of a textarea as part of a label around it. Its accessible name is the label alone.
        page = page or self.page
        return page.get_by_label(label, exact=True).or_(page.get_by_role("textbox", name=label, exact=True))

    def fill(self, values):
        """Types into the controls with these labels, and unfolds their sections first."""
        for label, value in values.items():
            for folded in self.page.locator("details:not([open])", has=self.field(label)).all():
                folded.locator("summary").click()
            self.field(label).fill(value)

    def shows(self, text, page=None):
        expect((page or self.page).locator("body")).to_contain_text(text, use_inner_text=True)

    def lacks(self, text):
        expect(self.page.locator("body")).not_to_contain_text(text, use_inner_text=True)

    def create_webhook(self, **fields):
        """Named `door` and on `door/#`, unless `fields` say otherwise."""
        return self.mqhook.api("POST", "/webhooks", **{"name": "door", "url": self.endpoint.url, "topics": "door/#", **fields})
