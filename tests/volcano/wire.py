"""Requests as Volcano sends them, and replies as each of its releases reads them."""

import json

from django.test import Client

from tests.world import GPU

UNDECODABLE = "cannot be decoded"


def task(pod, node):
    """`pod` comes from `World.pod`."""
    limits = {"cpu": "1"} | {name: str(units) for name, units in pod.requests.items() if units}
    manifest = {
        "metadata": {
            "uid": pod.uid,
            "namespace": pod.namespace,
            "name": pod.name,
            "annotations": {"scheduling.k8s.io/group-name": "group"},
        },
        "spec": {"schedulerName": "volcano", "containers": [{"name": "main", "resources": {"limits": limits}}]},
    }
    return {
        "task": {"UID": pod.uid, "Job": f"{pod.namespace}/group", "Name": pod.name, "Status": 1, "Pod": manifest},
        "node": {"Name": node, "Node": {"metadata": {"name": node}}, "Tasks": {}, "Others": None},
    }


def job(namespace, minimum, pods=(), **spec):
    resources = {GPU: str(minimum), "cpu": "500m"} if isinstance(minimum, int) else minimum
    return {
        "job": {
            "UID": f"{namespace}/group",
            "Namespace": namespace,
            "Queue": "default",
            "Tasks": {pod.uid: task(pod, "")["task"] for pod in pods},
            "PodGroup": {"name": "group", "Spec": {"MinMember": 2, "MinResources": resources, **spec}},
        }
    }


def post(verb, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return Client().post(f"/volcano/{verb}", data, content_type="application/json", headers=headers)


def answer(verb, body):
    response = post(verb, body)
    assert response.status_code == 200
    return response.json()


def read_as(release, reply):
    """Why that release fails the node, or "" if it passes it."""
    if release == "1.7":
        return reply.get("errorMessage", "")
    if release == "1.9":
        found = reply.get("status", [])
        return "".join(item["reason"] for item in found if item["code"]) if isinstance(found, list) else UNDECODABLE
    found = reply.get("status", "")
    return found if isinstance(found, str) else UNDECODABLE


def ask(pod, *nodes):
    """One scheduling cycle. Gives the nodes that pass."""
    return [node for node in nodes if not read_as("1.10", answer("predicate", task(pod, node)))]


def vote(*args, **options):
    return answer("jobEnqueueable", job(*args, **options))["status"]
