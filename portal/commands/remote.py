"""A portal elsewhere, through its REST API. The policy's modules are slow to import, so only their users do."""

import json
import re
from typing import Any, Literal
from urllib.parse import quote, urlencode, urlsplit

import click

from portal.commands import transport
from portal.commands.protocol import Json, NotFoundError
from portal.commands.transport import Reply


class RemotePortal:
    def __init__(self, server: str, token: str) -> None:
        self._server, self._token = _checked(server), token.strip()
        if not self._token:
            raise click.ClickException("--server needs an API token: set GPUQUOTA_TOKEN, or pass --token")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise click.ClickException("the token has a space or another character that no token has")

    def apply(self, document: bytes, *, source: str, **flags: bool | str) -> Json:
        from quotas.common import yaml_text
        from quotas.policy.spec import InvalidPolicyError, Problem

        if len(document) > yaml_text.MAX_BYTES:  # the server may hang up before a reply could be read
            yaml_text.read_documents(document)
        reply = self._send("policy/apply/", {**flags, "managed_by": source}, document)
        if problems := _error_in(reply).get("problems"):
            raise InvalidPolicyError([Problem((it["place"],), it["cause"], it["line"]) for it in problems])
        return self._answer(reply, "effects")

    def export(self) -> str:
        from quotas.common import yaml_text

        return yaml_text.write(self._answer(self._send("policy/"), "apiVersion"))

    def export_table(self, kind: Literal["csv", "xlsx"]) -> bytes:
        from quotas.policy import quota_table

        reply = self._send("policy/table/", {"format": kind})
        if reply.status == 200 and reply.media_type == quota_table.MEDIA_TYPES[kind]:
            return reply.content
        raise self._refusal(reply)

    def overview(self) -> Json:
        return self._answer(self._send("overview/"), "health")

    def pod(self, namespace: str, name: str) -> Json:
        return self._answer(self._send(f"pods/{quote(namespace, safe='')}/{quote(name, safe='')}/"), "explanation")

    def queue(self, query: dict[str, str]) -> Json:
        reply = self._send("queue/", query)
        if _error_in(reply).get("code") == "not_found":
            raise NotFoundError(f"{self._server} runs an earlier release, which cannot list jobs")
        return self._answer(reply, "results")

    def nodes(self, query: dict[str, str]) -> Json:
        return self._answer(self._send("nodes/", query), "results")

    def fit(self, manifest: bytes, options: dict[str, str]) -> Json:
        return self._answer(self._send("fit/", options, manifest), "verdict")

    def _send(self, path: str, options: Json | None = None, document: bytes | None = None) -> Reply:
        query = urlencode({key: value for key, value in (options or {}).items() if value}, errors="replace")
        headers = {"Accept": "application/json", "Authorization": f"Bearer {self._token}", "User-Agent": "gpuquota"}
        headers |= {"Content-Type": "application/yaml"} if document else {}
        try:
            return transport.send(f"{self._server}/api/v1/{path}{'?' if query else ''}{query}", headers, document)
        except transport.UnreachableError as error:
            raise click.ClickException(f"no answer from {self._server}: {error}") from error

    def _answer(self, reply: Reply, expected_key: str) -> Json:
        if reply.status == 200 and expected_key in (body := _json_of(reply)):
            return body
        raise self._refusal(reply)

    def _refusal(self, reply: Reply) -> click.ClickException:
        if not (error := _error_in(reply)):
            return click.ClickException(self._not_the_api(reply))
        refused = f"{self._server} refused the token. " if reply.status == 401 else ""
        return (NotFoundError if reply.status == 404 else click.ClickException)(f"{refused}{error['message']}")

    def _not_the_api(self, reply: Reply) -> str:
        if reply.location and 300 <= reply.status < 400:
            place = reply.location[:200]
            return f"{self._server} redirects to {place!r}; the token was not sent there, so give the final address"
        hint = "is its name in GPUQUOTA_ALLOWED_HOSTS?" if reply.status == 400 else "is that the address of its pages?"
        return f"{self._server} answered {reply.status} ({reply.media_type}), and not with the portal's JSON; {hint}"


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


def _json_of(reply: Reply) -> Json:
    try:
        body: Any = json.loads(reply.content)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def _error_in(reply: Reply) -> Json:
    """Empty unless it is one of the portal's."""
    body = _json_of(reply) if reply.status >= 400 else {}
    return body if {"code", "message", "problems"} <= body.keys() else {}
