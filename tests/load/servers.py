"""A real Prometheus on loopback, which scrapes an exporter that the test fills and records by the shipped rules."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import urllib3
import yaml

from quotas.common import children
from quotas.sandbox import programs
from quotas.sandbox.processes import HOST, answers, free_port, spawn_logged, wait_until_ready

RULES = Path(__file__).parents[2] / "deploy" / "prometheus" / "load-rules.yaml"


@contextmanager
def stand_in(answer):
    """An HTTP server, by its host and port. `answer(request)` gives a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = answer(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that gave up
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class Prometheus:
    def __init__(self, log):
        self.url, self.log, self.process = f"http://{HOST}:{free_port()}", log, None
        self.exported = ""
        self._versions = count(1)

    def export(self, *lines):
        """Replace every series, and wait until queries see the new ones."""
        version = next(self._versions)
        self.exported = "\n".join([*lines, f"export_version {version}", ""])
        self.await_series(f"export_version == {version}")

    def await_series(self, query):
        def found():
            reply = urllib3.request("GET", f"{self.url}/api/v1/query", fields={"query": query}, timeout=30)
            return reply.json()["data"]["result"]

        wait_until_ready(self.process, self.log, found)


@contextmanager
def prometheus(directory, *, recording=False):
    server = Prometheus(directory / "prometheus.log")
    rules = yaml.safe_load(RULES.read_text())
    for group in rules["groups"]:
        group["interval"] = "300ms"
    (directory / "rules.yaml").write_text(yaml.safe_dump(rules))
    with stand_in(lambda _: (200, server.exported)) as exporter:
        job = {"job_name": "made-up", "honor_labels": True, "static_configs": [{"targets": [exporter]}]}
        config = {
            "global": {"scrape_interval": "300ms"},
            "scrape_configs": [job],
            "rule_files": ["rules.yaml"] if recording else [],
        }
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        address = server.url.removeprefix("http://")
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        server.process = spawn_logged(
            [programs.install("prometheus") / "prometheus", *flags], server.log, cwd=directory
        )
        try:
            wait_until_ready(server.process, server.log, lambda: answers(f"{server.url}/-/ready"))
            yield server
        finally:
            children.stop([server.process])
