"""A short way to call the API and check the status."""

import json

from portal.api.errors import CODES

ROOT = "/api/v1/"
HEADER = "apiVersion: gpuquota.io/v1\nkind: Policy\n"
TOMORROW = "2030-01-02T00:00:00Z"
CORRECTION = {"model": "a100", "price_per_hour": 1, "since": "2029-12-01T00:00:00Z", "reason": "why"}
RESOURCE_QUOTA = """
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpus, namespace: lab}
spec: {hard: {requests.nvidia.com/gpu: 1}}
"""
JOB = """
kind: Job
spec:
  parallelism: 3
  template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}
"""


class Api:
    def __init__(self, client):
        self.client = client

    def send(self, method, path, body=None, content_type=None, **headers):
        """Text is sent as YAML, and anything else as JSON."""
        is_text = isinstance(body, str | bytes)
        data = body if is_text else "" if body is None else json.dumps(body)
        content_type = content_type or ("application/yaml" if is_text else "application/json")
        return self.client.generic(method, ROOT + path, data, content_type, headers=headers)

    def call(self, method, path, body=None, status=200, **options):
        reply = self.send(method, path, body, **options)
        assert reply.status_code == status, reply.content
        if status >= 400:
            assert reply.json().keys() == {"code", "message", "problems"}
            assert reply.json()["code"] == CODES[status]
            assert reply.json()["message"]
        return reply.json()

    def get(self, path, status=200, **options):
        return self.call("GET", path, None, status, **options)

    def post(self, path, body=None, status=200, **options):
        return self.call("POST", path, body, status, **options)

    def patch(self, path, body, status=200, if_match="*", **options):
        return self.call("PATCH", path, body, status, if_match=if_match, **options)

    def column(self, path, key):
        return [row[key] for row in self.get(path)["results"]]


def places(error):
    return [problem["place"] for problem in error["problems"]]
