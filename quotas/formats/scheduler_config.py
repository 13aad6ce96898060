"""Configuration that points a kube-scheduler at the extender."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, urlsplit

from quotas.formats import yaml_text

DEDICATED_NAME = "gpu-scheduler"
CLIENT_RATE = {"qps": 500, "burst": 1000}


def url_prefix(url: str, token: str) -> str:
    """The scheduler can send no header, so a token goes into the URL and arrives as a Basic password."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"{url!r} is not an address such as http://gpuquota:3456/scheduler")
    if token and "@" not in parts.netloc:
        parts = parts._replace(netloc=f"scheduler:{quote(token, safe='')}@{parts.netloc}")
    return parts._replace(path=parts.path.rstrip("/") or "/scheduler").geturl()


def configuration(prefix: str, resources: Iterable[str], *, dedicated: bool) -> str:
    document: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": CLIENT_RATE,
        "percentageOfNodesToScore": 100,  # a sample might hold no node of an allowed model
    }
    if dedicated:
        document["leaderElection"] = {"resourceName": DEDICATED_NAME}
        document["profiles"] = [{"schedulerName": DEDICATED_NAME}]
    document["extenders"] = [{**_extender(prefix, resources), "httpTimeout": "10s"}]
    return yaml_text.write(document)


def legacy_policy(prefix: str, resources: Iterable[str]) -> str:
    """For schedulers before 1.23. With no lists of predicates and priorities, they keep their defaults."""
    extender = {**_extender(prefix, resources), "httpTimeout": 10 * 10**9}
    return json.dumps({"kind": "Policy", "apiVersion": "v1", "extenders": [extender]}, indent=2) + "\n"


def _extender(prefix: str, resources: Iterable[str]) -> dict[str, Any]:
    return {
        "urlPrefix": prefix,
        "filterVerb": "predicates",
        "preemptVerb": "preempt",
        "nodeCacheCapable": True,
        "ignorable": False,
        # Only these pods depend on the portal, so its own can be scheduled while it is down.
        "managedResources": [{"name": name} for name in sorted(resources)],
    }
