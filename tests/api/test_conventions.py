"""What holds on every route: errors, bounds and paging."""

import pytest
from django.db import OperationalError

from quotas.nodes import queries as nodes
from tests.api.calls import HEADER, ROOT, TOMORROW, places


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
def test_unknown_routes(admin, method):
    admin.client.handler.enforce_csrf_checks = True
    assert "/api/v1/docs/" in admin.call(method, "nothing/", status=404)["message"]
    assert "slash" in admin.call(method, "teams", status=404)["message"]


def test_other_methods(admin):
    for path in ("teams/vision/", "schema/", "docs/"):
        admin.call("PUT", path, {}, 405)
    assert admin.send("OPTIONS", "teams/vision/")["Allow"] == "GET, PATCH, DELETE, HEAD"
    assert admin.send("HEAD", "teams/vision/")["ETag"]


@pytest.mark.parametrize("header", ["Bearer", "Bearer gq_wrong", "Bearer é", "Basic YTpi"])
def test_bad_credentials(api, header):
    api("anonymous").get("me/", 401, authorization=header)


def test_replies_are_json_whatever_is_accepted_and_are_not_cached(admin):
    reply = admin.send("GET", "me/", accept="text/html")
    assert reply.json()["login"] == "admin"
    assert "no-store" in reply["Cache-Control"]
    admin.get("policy/?format=xml", 400, accept="application/yaml")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not valid JSON"),
        (b'{"name": "\xff"}', "not valid JSON"),
        (b'{"name": NaN}', "not a number"),
        (b'{"name": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"name": ' + b"[" * 40 + b"]" * 40 + b"}", "32 deep"),
        (b"[" * 100_000, "32 deep"),
        (rb'{"name": "a\u0000"}', "NUL"),
        (rb'{"\ud800": 1}', "surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_bodies(admin, body, words):
    for path in ("teams/", "tokens/"):
        assert words in admin.post(path, body, 400, content_type="application/json")["message"]


def test_bodies_of_the_wrong_type_or_size(cast, admin):
    admin.post("teams/", "name: new", 415)
    admin.post("policy/apply/", HEADER, 415, content_type="application/x-www-form-urlencoded")
    admin.post("teams/", {"name": "x" * 2**20}, 413)
    admin.post("policy/apply/", HEADER + "#" * 2**23, 413)
    assert "32 deep" in admin.post("policy/apply/", "[" * 40 + "]" * 40, 400)["message"]
    admin.post("policy/apply/", "[" * 100_000, 400)
    admin.post("teams/", {"name": "new"}, 201, content_type="Application/JSON; charset=utf-8")


def test_a_chunked_body_does_not_pass_for_none(cast, admin):
    admin.post(f"requests/{cast.request.id}/approve/", None, 411, transfer_encoding="chunked")


@pytest.mark.parametrize("query", ["dryrun=true", "dry_run=", "dry_run=perhaps", "dry_run=true&dry_run=false"])
def test_a_doubtful_dry_run_saves_nothing(admin, query):
    assert places(admin.call("DELETE", f"pools/big/?{query}", status=400, if_match="*")) == [query.split("=")[0]]
    admin.get("pools/big/")


def test_values_that_a_database_would_choke_on(admin):
    for path in ("people/a%00/", "pods/a%00/b/", f"requests/{10**30}/", f"requests/{'9' * 5000}/"):
        admin.get(path, 404)
    admin.post(f"tokens/{10**30}/revoke/", status=404)
    for path in ("pods/?q=%00", "history/?team=%00", "audit/?since=99999-01-01", "me/?" + "a&" * 20_000):
        admin.get(path, 400)
    assert admin.get(f"audit/?since=0001-01-01&until=9999-12-31&page={10**30}")["count"]
    for moment in ("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", TOMORROW.removesuffix("Z"), 5):
        assert places(admin.post("tokens/", {"name": "a", "expires_at": moment}, 400)) == ["expires_at"]


def test_every_fault_of_a_body_is_named(admin):
    error = admin.post("tokens/", {"readonly": True, "team": 5}, 400)
    assert sorted(places(error)) == ["name", "readonly", "team"]
    assert {"place": "name", "cause": "is required", "line": None} in error["problems"]


def test_paging(admin):
    first = admin.get("teams/?page_size=2")
    assert first | {"results": 2} == {"count": 3, "page": 1, "page_size": 2, "pages": 2, "next_page": 2, "results": 2}
    last = admin.get("teams/?page_size=2&page=9")
    assert (last["page"], last["next_page"], len(last["results"])) == (2, None, 1)
    assert admin.get("teams/vision/grants/").keys() == first.keys()
    assert places(admin.get("teams/?page=0&page_size=501", 400)) == ["page", "page_size"]


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, 500), (OperationalError, 503)])
def test_a_failure_is_logged_and_not_told(admin, monkeypatch, caplog, error, status):
    def fail(*_):
        raise error("hunter2")

    monkeypatch.setattr(nodes, "list_nodes", fail)
    assert "hunter2" not in str(admin.get("nodes/", status))
    assert "hunter2" in caplog.text
    assert ROOT + "nodes/" in caplog.text
