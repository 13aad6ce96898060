"""The real API server behind a proxy on loopback that holds some calls back."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3
import yaml

from quotas.sandbox.processes import HOST


@contextmanager
def slow_kubeconfig(plane, path, delay):
    """Writes a kubeconfig to `path`. `delay` gets a call's path with its query, and gives seconds."""
    pool = urllib3.PoolManager(ssl_context=plane._credentials.tls, maxsize=20, retries=False)

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            time.sleep(delay(self.path))
            headers = {name: self.headers[name] for name in ("Accept", "Content-Type")}
            with suppress(OSError, urllib3.exceptions.HTTPError):
                url = plane.cluster.server + self.path
                reply = pool.request(self.command, url, body=body or None, headers=headers, preload_content=False)
                self.send_response(reply.status)
                for name, value in {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}.items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in reply.stream():
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")

        protocol_version = "HTTP/1.1"
        do_GET = do_POST = do_PATCH = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        document = yaml.safe_load(plane.kubeconfig.read_text())
        document["clusters"][0]["cluster"] = {"server": f"http://{HOST}:{server.server_port}"}
        path.write_text(yaml.safe_dump(document))
        yield path
        server.shutdown()
