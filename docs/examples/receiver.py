#!/usr/bin/env python3
"""Checks the signature and timestamp of mqhook's default scheme, eagrai, and prints each event.

Usage: python3 docs/examples/receiver.py SECRET [HOST:PORT]
"""

import hashlib
import hmac
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOLERANCE_SECONDS = 300
MAX_BODY = 4 << 20


def refusal(secret, headers, body):
    """Why a request is not to be trusted, or None if it is."""
    timestamp = headers.get("X-Eagrai-Clainne-Timestamp", "")
    signature = headers.get("X-Eagrai-Clainne-Signature", "")
    # The key is the secret's whole text, with its whsec_, and the body is the bytes as they came.
    digest = hmac.new(secret.encode(), timestamp.encode() + b"." + body, hashlib.sha256).hexdigest()
    if not hmac.compare_digest(signature.encode(), f"sha256={digest}".encode()):
        return "wrong signature"
    if not timestamp.isdecimal() or abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        return "stale timestamp"
    return None


def say(line):
    # A publisher's text must not reach the terminal as control codes. One write keeps the threads' lines apart.
    sys.stdout.write("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) + "\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY:
            return self.send_error(413)
        body = self.rfile.read(int(length))
        cause = refusal(self.server.secret, self.headers, body)
        if cause:
            say(f"refused: {cause}")
        else:
            say(f"{self.headers['X-Eagrai-Clainne-Event']} {body.decode(errors='replace')}")
        self.send_response(401 if cause else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    # mqhook opens up to 32 connections at once.
    request_queue_size = 64


def main():
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    address = sys.argv[2] if len(sys.argv) == 3 else "127.0.0.1:9000"
    host, _, port = address.rpartition(":")
    try:
        server = Server((host or "127.0.0.1", int(port)), Handler)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot listen on {address}: {error}")
    server.secret = sys.argv[1]
    say(f"listening on http://{address}")
    try:
        server.serve_forever()
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
