"""What a caller sends is not kept beyond the call unless it is short."""

import gc
import json
import tracemalloc

import pytest

from tests.world import GPU

SIZE = 150_000
CALLS = 10


def manifest(namespace="sales", quantity="1"):
    containers = [{"resources": {"limits": {GPU: quantity}}}]
    spec = {"containers": containers}
    return json.dumps({"kind": "Pod", "metadata": {"namespace": namespace}, "spec": spec})


@pytest.mark.parametrize(("field", "start"), [("namespace", "n"), ("quantity", "0.")])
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


@pytest.mark.parametrize("namespace", ["Sales", "n" * 64])
def test_fit_says_that_kubernetes_would_refuse_the_name(cast, namespace):
    reply = cast.api("outsider").post("/api/v1/fit/", manifest(namespace), content_type="application/json")
    assert (reply.status_code, "not a namespace's name" in reply.text) == (400, True)
