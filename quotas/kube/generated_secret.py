"""A Secret of random values, made in the cluster so that no manifest holds them."""

import base64
import secrets
from collections.abc import Iterable

from quotas.kube.client import Cluster


def fill(cluster: Cluster, namespace: str, name: str, keys: Iterable[str]) -> list[str]:
    """Give a value to each key that has none, and return those keys. The loser of a race gets a 409."""
    collection = f"/api/v1/namespaces/{namespace}/secrets"
    present = cluster.find(f"{collection}/{name}")
    known = (present or {}).get("data") or {}
    # Hexadecimal, so that a value can stand in a URL.
    data = {key: base64.b64encode(secrets.token_hex(32).encode()).decode() for key in keys if not known.get(key)}
    if present is None:
        cluster.create(collection, {"metadata": {"name": name}, "data": data})
    elif data:
        unchanged = {"resourceVersion": present["metadata"]["resourceVersion"]}
        cluster.patch(f"{collection}/{name}", {"metadata": unchanged, "data": data})
    return list(data)
