"""An OpenID provider on loopback: discovery, the code flow with PKCE, signed ID tokens and userinfo.

Ready-made ones give the ID token and userinfo the same claims and never misbehave; the tests need both.
"""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID, CLIENT_SECRET = "portal", "the client's secret"


class Provider:
    """Whoever comes to it is signed in as `id_claims` and `userinfo` say. A claim set to None is left out."""

    def __init__(self, issuer):
        self.issuer = issuer
        self.key = rsa.generate_private_key(65537, 2048)
        self.reset()

    def reset(self):
        self.id_claims, self.userinfo, self.discovery, self.broken = {}, {}, {}, set()
        self.error, self.token_reply = None, {}
        self.codes, self.access_tokens = {}, set()

    def answer(self, path, fields, headers):
        name = path.rpartition("/")[2].replace("-", "_")
        return (500, {}) if name in self.broken else getattr(self, f"_{name}")(fields, headers)

    def _openid_configuration(self, fields, headers):
        endpoints = {f"{name}_endpoint": f"{self.issuer}/{name}" for name in ("authorization", "token", "userinfo")}
        return 200, _present({"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys", **endpoints, **self.discovery})

    def _keys(self, fields, headers):
        return 200, {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": "1"}]}

    def _authorization(self, fields, headers):
        asked = fields["client_id"], fields["response_type"], fields.get("code_challenge_method")
        if asked != (CLIENT_ID, "code", "S256") or "openid" not in fields["scope"].split():
            return 400, {"error": "invalid_request"}
        self.codes[code := secrets.token_hex()] = fields
        outcome = {"error": self.error} if self.error else {"code": code}
        return 302, f"{fields['redirect_uri']}?{urlencode(outcome | {'state': fields['state']})}"

    def _token(self, fields, headers):
        if (fields.get("client_id"), fields.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        asked = self.codes.pop(fields["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(fields["code_verifier"].encode()).digest()).rstrip(b"=")
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.decode(), fields["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = _present({"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 300, **self.id_claims})
        self.access_tokens.add(access_token := secrets.token_hex())
        id_token = jwt.encode(claims, self.key, "RS256", {"kid": "1"})
        return 200, _present(
            {"access_token": access_token, "token_type": "Bearer", "id_token": id_token} | self.token_reply
        )

    def _userinfo(self, fields, headers):
        if headers.get("Authorization", "").removeprefix("Bearer ") not in self.access_tokens:
            return 401, {}
        return 200, _present({"sub": self.id_claims.get("sub"), **self.userinfo})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = self.server.provider.answer(url.path, dict(parse_qsl(form or url.query)), self.headers)
        self.send_response(status)
        self.send_header(*(("Location", reply) if status == 302 else ("Content-Type", "application/json")))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def running():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.provider = Provider(f"http://127.0.0.1:{server.server_port}/realm")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.provider
        finally:
            server.shutdown()


def _present(values):
    return {name: value for name, value in values.items() if value is not None}
