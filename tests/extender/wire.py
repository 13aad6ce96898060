"""Requests as kube-scheduler sends them."""

import json

from django.test import Client

from tests.world import GPU

NODES = ["a100-1", "t4-1"]


def pod(gpus=1, uid="uid", namespace="vision", **spec):
    limits = {"cpu": "1"} | ({GPU: str(gpus)} if gpus else {})
    return {
        "metadata": {"uid": uid, "namespace": namespace, "name": "job", "creationTimestamp": None},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}], **spec},
        "status": {"phase": "Pending"},
    }


def node(name):
    return {"metadata": {"name": name, "labels": {"site": "Zürich"}}, "status": {"future": [1.5, None]}}


def by_name(pod, names=NODES):
    return {"Pod": pod, "Nodes": None, "NodeNames": names}


def whole(pod, names=NODES):
    return {"Pod": pod, "Nodes": {"items": [node(name) for name in names]}, "NodeNames": None}


def victims_by_uid(pod, victims):
    nodes = {name: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": 1} for name, uids in victims.items()}
    return {"Pod": pod, "NodeNameToVictims": None, "NodeNameToMetaVictims": nodes}


def whole_victims(preemptor, victims):
    nodes = {name: {"Pods": [pod(uid=uid) for uid in uids], "NumPDBViolations": 1} for name, uids in victims.items()}
    return {"Pod": preemptor, "NodeNameToVictims": nodes, "NodeNameToMetaVictims": None}


def post(verb, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return Client().post(f"/scheduler/{verb}", data, content_type="application/json", headers=headers)


def answer(verb, body):
    response = post(verb, body)
    assert (response.status_code, response["Content-Type"]) == (200, "application/json")
    return response.json()
