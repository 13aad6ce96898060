"""A mail server, a webhook and a server that never answers, on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from quotas.sandbox.processes import HOST, free_port


class Mailbox:
    def __init__(self):
        self.port, self.mails, self.answers = free_port(), [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.answers:
            return self.answers[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def take(self):
        """The mail since the last call, by the name of its one recipient."""
        mails, self.mails = self.mails, []
        by_name = {address.partition("@")[0]: mail for (address,), mail in mails}
        assert len(by_name) == len(mails)
        return by_name


@contextmanager
def mail_server(**options):
    mailbox = Mailbox()
    server = Controller(mailbox, hostname=HOST, port=mailbox.port, ready_timeout=30, **options)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@contextmanager
def webhook():
    hook = SimpleNamespace(calls=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.calls.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(hook.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        hook.host = f"{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()


@contextmanager
def silent_server():
    with socket.create_server((HOST, 0)) as server:
        server.settimeout(60)
        yield server
