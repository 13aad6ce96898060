"""Makes calls to a portal in this process, at a chosen time. It runs under any release, so it imports none of its code.

As a program, it makes the calls that it reads from standard input and prints the answers, both as JSON.
"""

import csv
import io
import json
import runpy
import sys
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from functools import cache
from html.parser import HTMLParser
from importlib import import_module

import django
import time_machine
import yaml
from celery import current_app
from django.db import connection
from django.db.backends.signals import connection_created
from django.db.models.functions import Now
from django.test import Client, override_settings
from prometheus_client.parser import text_string_to_metric_families

SERVERS = {"web": "portal.settings", "extender": "portal.scheduler_settings", "webhook": "portal.webhook_settings"}


class Clock:
    """Stands still, for Python and for the database, so that a record never goes out of date."""

    def __init__(self, now):
        self.now, self._traveller = now, time_machine.travel(now, tick=False).start()
        Now.as_sqlite = lambda *_, **__: ("test_now()", [])
        Now.as_postgresql = lambda *_, **__: ("current_setting('test.now')::timestamptz", [])
        connection_created.connect(self._tell, weak=False)

    def move_to(self, now):
        self.now = now
        self._traveller.move_to(now)
        connection.ensure_connection()
        self._tell(connection)

    def advance(self, seconds):
        self.move_to(self.now + timedelta(seconds=seconds))

    def _tell(self, connection, **_):
        if connection.vendor == "sqlite":
            connection.connection.create_function("test_now", 0, lambda: f"{self.now:%Y-%m-%d %H:%M:%S.%f}")
        else:
            connection.connection.execute("SELECT set_config('test.now', %s, false)", [self.now.isoformat()])


class Driver:
    """Each call is a dictionary with one of the keys `command`, `task`, `time` and `request`."""

    def __init__(self, now):
        self.clock, self.reply = Clock(now), None
        django.setup()

    def answer(self, call):
        if "command" in call:
            return run_command(call["command"], call.get("input", ""))
        if "task" in call:
            current_app.loader.import_default_modules()
            current_app.tasks[call["task"]]()
            return {}
        if "time" in call:
            self.clock.move_to(datetime.fromisoformat(call["time"]))
            return {}
        if None in call.get("form", {}).values():  # stands for the value that the last page gave the field
            shown = fields_of(self.reply)
            call = call | {
                "form": {key: shown.get(key, "") if value is None else value for key, value in call["form"].items()}
            }
        self.reply = send(call)
        return summary(self.reply)


def run_command(arguments, given):
    sys.argv, sys.stdin = ["gpuquota", *arguments], io.TextIOWrapper(io.BytesIO(given.encode()))
    output, status = io.TextIOWrapper(io.BytesIO(), write_through=True), 0
    with redirect_stdout(output):
        try:
            runpy.run_module("portal", run_name="__main__")
        except SystemExit as stop:
            status = stop.code
    text = output.buffer.getvalue().decode()
    return {"status": status} | ({"body": yaml.safe_load(text)} if arguments[0] == "export" else {})


@cache
def client_of(server):
    """One for each server, since a client keeps the middleware of its first call, which is slow to load."""
    return Client(raise_request_exception=False)


def send(call):
    method, path = call["request"].split()
    server, headers = import_module(SERVERS[call.get("server", "web")]), {"Host": "localhost"} | call.get("headers", {})
    with override_settings(ROOT_URLCONF=server.ROOT_URLCONF, MIDDLEWARE=server.MIDDLEWARE):
        client = client_of(server)
        client.cookies.clear()
        if "form" in call:
            return client.post(path, call["form"], headers=headers)
        body = call.get("body", "")
        content_type = headers.pop("Content-Type", "application/json")
        return client.generic(
            method, path, body if isinstance(body, str) else json.dumps(body), content_type, headers=headers
        )


def summary(reply):
    """What a program may rely on. Of a page, that is the names of its fields."""
    answer, kind = {"status": reply.status_code}, reply.get("Content-Type", "").partition(";")[0]
    content = reply.getvalue()
    if reply.status_code == 405:
        return answer | {"allow": dict.fromkeys(sorted(reply["Allow"].split(", ")), True)}
    if reply.status_code == 302:
        return answer | {"to_login": reply["Location"].startswith("/login/")}
    answer["type"] = kind
    if kind == "text/html":
        return answer | {"fields": dict.fromkeys(sorted(fields_of(reply)), True)}
    if reply.request["PATH_INFO"] == "/metrics":
        return answer | {"body": dict(sorted(series(content.decode())))}
    if reply.request["PATH_INFO"] == "/api/v1/schema/":  # interface.py reads it
        return answer
    readers = {"application/json": json.loads, "application/yaml": yaml.safe_load, "text/csv": csv_rows}
    return answer | ({"body": readers[kind](content)} if kind in readers else {})


def csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def series(text):
    """Only gauges come with their values, since the others count this process's own calls."""
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                labels = ",".join(f"{key}={value}" for key, value in sorted(sample.labels.items()) if key != "le")
                yield f"{sample.name}{{{labels}}}", str(sample.value) if family.type == "gauge" else family.type


def fields_of(page):
    fields, parser = {}, HTMLParser()

    def note(tag, pairs):
        attributes = dict(pairs)
        if tag in ("input", "select", "textarea", "button") and "name" in attributes:
            fields[attributes["name"]] = attributes.get("value") or ""

    parser.handle_starttag = note
    parser.feed(page.text)
    return fields


if __name__ == "__main__":
    job = json.load(sys.stdin)
    driver = Driver(datetime.fromisoformat(job["now"]))
    print(json.dumps([driver.answer(call) for call in job["calls"]]))
