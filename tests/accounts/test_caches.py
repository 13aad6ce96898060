"""What a caller sends is not kept beyond the call unless it is short."""

import gc
import json
import tracemalloc

import pytest

from tests.world import GPU

SIZE = 150_000
CALLS = 10


def manifest(namespace="sales", quantity="1", label="zone"):
    containers = [{"resources": {"limits": {GPU: quantity}}}]
    spec = {"containers": containers, "nodeSelector": {label: "a"}}
    return json.dumps({"kind": "Pod", "metadata": {"namespace": namespace}, "spec": spec})


@pytest.mark.parametrize(("field", "start"), [("namespace", "n")])
def test_fit_keeps_no_long_text(cast, field, start):
    client = cast.api("outsider")

    def ask(number):
        body = manifest(**{field: f"{start}{number}{'0' * SIZE}"})
        assert client.post("/api/v1/fit/", body, content_type="application/json").status_code in (200, 400)

    ask(CALLS)
    tracemalloc.start()
    try:
        for number in range(CALLS):
            ask(number)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < SIZE * CALLS / 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"namespace": "Sales"}, "not a namespace's name"),
        ({"namespace": "n" * 64}, "not a namespace's name"),
        ({"label": "k" * 318}, "longer than 317"),
    ],
)
def test_fit_says_which_name_kubernetes_would_refuse(cast, fields, cause):
    reply = cast.api("outsider").post("/api/v1/fit/", manifest(**fields), content_type="application/json")
    assert (reply.status_code, cause in reply.text) == (400, True)
