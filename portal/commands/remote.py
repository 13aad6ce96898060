"""A portal elsewhere, through its REST API."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

import click
import requests

from portal.commands.protocol import Json
from quotas.common import yaml_text
from quotas.policy import quota_table
from quotas.policy.spec import InvalidPolicyError, Problem

TIMEOUT_SECONDS = (10, 120)  # to connect, and between bytes


class RemotePortal:
    def __init__(self, server: str, token: str) -> None:
        self._server, self._token = _checked(server), token.strip()
        if not self._token:
            raise click.ClickException("--server needs an API token: set GPUQUOTA_TOKEN, or pass --token")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise click.ClickException("the token has a space or another character that no token has")

    def apply(self, document: bytes, *, source: str, **flags: bool) -> Json:
        if len(document) > yaml_text.MAX_BYTES:  # the server may hang up before a reply could be read
            yaml_text.read_documents(document)
        options = {**flags, "managed_by": source}
        return self._call("policy/apply/", "effects", document, {key: value for key, value in options.items() if value})

    def export(self) -> str:
        return yaml_text.write(self._call("policy/", "apiVersion"))

    def export_table(self, kind: quota_table.Kind) -> bytes:
        reply = self._send("policy/table/", None, {"format": kind})
        if reply.status_code == 200 and _media_type(reply) == quota_table.MEDIA_TYPES[kind]:
            return reply.content
        raise self._refusal(reply, of_document=False)

    def overview(self) -> Json:
        return self._call("overview/", "health")

    def pod(self, namespace: str, name: str) -> Json:
        return self._call(f"pods/{quote(namespace, safe='')}/{quote(name, safe='')}/", "explanation")

    def _call(self, path: str, expected_key: str, document: bytes | None = None, options: Json | None = None) -> Json:
        reply = self._send(path, document, options)
        body = _json_of(reply)
        if reply.status_code == 200 and expected_key in body:
            return body
        raise self._refusal(reply, of_document=document is not None)

    def _send(self, path: str, document: bytes | None, options: Json | None) -> requests.Response:
        try:
            return requests.request(
                "GET" if document is None else "POST",
                f"{self._server}/api/v1/{path}",
                params=options,
                data=document,
                headers={"Accept": "application/json"} | ({"Content-Type": "application/yaml"} if document else {}),
                auth=self._sign,  # not a plain header, which an entry in .netrc would replace
                allow_redirects=False,
                timeout=TIMEOUT_SECONDS,
            )
        except (OSError, ValueError) as error:
            raise click.ClickException(self._unreachable(error)) from error

    def _refusal(self, reply: requests.Response, *, of_document: bool) -> Exception:
        body = _json_of(reply)
        if reply.status_code < 400 or not {"code", "message", "problems"} <= body.keys():
            return click.ClickException(self._not_the_api(reply))
        if of_document and body["problems"]:
            return InvalidPolicyError([_problem(**fault) for fault in body["problems"]])
        refused = f"{self._server} refused the token. " if reply.status_code == 401 else ""
        return click.ClickException(f"{refused}{body['message']}")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _unreachable(self, error: BaseException) -> str:
        hint = ""
        if isinstance(error, requests.exceptions.SSLError):
            hint = "; check that it speaks https, and name a private authority's certificate in REQUESTS_CA_BUNDLE"
        while cause := error.__cause__ or error.__context__:
            error = cause
        return f"no answer from {self._server}: {getattr(error, 'strerror', None) or error}{hint}"

    def _not_the_api(self, reply: requests.Response) -> str:
        if reply.is_redirect:
            place = reply.headers["Location"][:200]
            return f"{self._server} redirects to {place!r}; the token was not sent there, so give the final address"
        kind = _media_type(reply)
        hint = (
            "is its name in GPUQUOTA_ALLOWED_HOSTS?"
            if reply.status_code == 400
            else "is that the address of its pages?"
        )
        return f"{self._server} answered {reply.status_code} ({kind}), and not with the portal's JSON; {hint}"


def _checked(server: str) -> str:
    """The address is never quoted back, since it might hold a password or be a misplaced token."""
    server = server.strip().rstrip("/").removesuffix("/api/v1")
    try:
        url = urlsplit(server)
        plain = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"[@?#\s]", server)
    except ValueError:
        plain = False
    if not plain:
        raise click.ClickException("--server must be an address such as https://gpuquota.example.com, with no password")
    return server


def _media_type(reply: requests.Response) -> str:
    return reply.headers.get("Content-Type", "no content type").partition(";")[0][:80]


def _json_of(reply: requests.Response) -> Json:
    try:
        body = reply.json()
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def _problem(place: str, cause: str, line: int | None, **_: Any) -> Problem:
    return Problem((place,), cause, line)
