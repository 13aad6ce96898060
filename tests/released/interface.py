"""A program that prints the interface of the source tree that it is run in, as {part: {subject: [name, ...]}} in JSON.

It runs under any release, so it imports only the modules that are public.
"""

import ast
import hashlib
import inspect
import json
import os
import re
import tomllib
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import click
import django
import yaml
from celery import current_app
from django.core.management import get_commands
from django.test import Client
from django.urls import URLResolver, get_resolver
from driver import SERVERS

PACKAGES = ("portal", "quotas", "scheduler_api")
CHART = Path("deploy/helm/gpuquota")
PREFIXED_KEY = r"(?:[a-z0-9-]+\.)+(?:io|com|sh|ai|org|aws)/(?!v\d)[A-Za-z][-\w.]*"

parts = defaultdict(lambda: defaultdict(set))


def note_settings():
    """The variables that are looked up while the servers start. `note_literals` finds those that are read later."""
    look_up = type(os.environ).__getitem__

    def noting(environment, name):
        if name.startswith("GPUQUOTA_"):
            parts["settings"]["variables"].add(name)
        return look_up(environment, name)

    type(os.environ).__getitem__ = noting
    django.setup()


def note_literals():
    for path in (path for package in PACKAGES for path in Path(package).rglob("*.py") if "bench" not in str(path)):
        for node in ast.walk(ast.parse(path.read_text())):
            text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
            if re.fullmatch("GPUQUOTA_[A-Z_]+", text):
                parts["settings"]["variables"].add(text)
            elif re.fullmatch(PREFIXED_KEY, text) and "sandbox" not in path.parts:
                parts["labels"]["code"].add(text)
    for path in (CHART / "templates").iterdir():
        parts["labels"]["chart"] |= set(re.findall(f'({PREFIXED_KEY})"?:', path.read_text()))


def routes_of(resolver, prefix=""):
    for item in resolver.url_patterns:
        route = prefix + re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]+>", "{}", str(item.pattern)).strip("^$")
        yield from routes_of(item, route) if isinstance(item, URLResolver) else [f"/{route}"]


def note_routes():
    for server, module in SERVERS.items():
        parts["routes"][server] = set(routes_of(get_resolver(import_module(module).ROOT_URLCONF)))


def note_api():
    document = Client(headers={"Host": "localhost"}).get("/api/v1/schema/").json()
    components = document["components"]["schemas"]

    def note(subject, schema, is_input):
        if "$ref" in schema:
            schema = components[schema["$ref"].rpartition("/")[2]]
        for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            note(subject, choice, is_input)
        for inner in (schema.get("items"), schema.get("additionalProperties")):
            if isinstance(inner, dict):
                note(subject, inner, is_input)
        if is_input and "enum" in schema:
            parts["api"][subject] |= {f"={value}" for value in schema["enum"]}
        if is_input and "properties" in schema:
            parts["required"][subject] |= set(schema.get("required", ()))
        for key, inner in schema.get("properties", {}).items():
            parts["api"][subject].add(key)
            note(f"{subject}.{key}", inner, is_input)

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            call = f"{method.upper()} {re.sub(r'{[^}]+}', '{}', path)}"
            given = [item for item in operation.get("parameters", ()) if item["in"] != "path"]
            parts["api"][call] |= {item["name"] for item in given}
            parts["required"][call] |= {item["name"] for item in given if item.get("required")}
            for item in given:
                note(f"{call} {item['name']}", item["schema"], is_input=True)
            for kind, content in operation.get("requestBody", {}).get("content", {}).items():
                parts["api"][call].add(f"takes {kind}")
                note(f"{call} body", content["schema"], is_input=True)
            for status, reply in operation["responses"].items():
                for kind, content in reply.get("content", {}).items():
                    if status < "400":
                        parts["api"][call].add(f"{status} {kind}")
                    note(f"{call} reply" if status < "400" else "error", content["schema"], is_input=False)


def note_commands():
    def note(name, command):
        flags, required = parts["commands"][name], parts["required"][name]
        arguments = [item for item in command.params if isinstance(item, click.Argument)]
        for item in command.params:
            names = [f"argument {arguments.index(item) + 1}"] if item in arguments else item.opts + item.secondary_opts
            choices = [f"{name}={choice}" for name in names for choice in getattr(item.type, "choices", ())]
            flags.update(names, choices, [f"${item.envvar}"] if item.envvar else [])
            flags.update(f"{name} VALUE" for name in names if item not in arguments and not item.is_flag)
            required.update(names[:1] if item.required else [])
        if isinstance(command, click.Group):
            context = click.Context(command)
            children = {child: command.get_command(context, child) for child in command.list_commands(context)}
            for child, inner in children.items():
                if not inner.hidden:  # those are the benchmarks' own child processes
                    note(f"{name} {child}", inner)

    for name, target in tomllib.loads(Path("pyproject.toml").read_text())["project"]["scripts"].items():
        module = import_module(target.partition(":")[0])
        note(name, next(item for item in vars(module).values() if isinstance(item, click.Group)))
    parts["commands"]["gpuquota django"] |= {name for name, app in get_commands().items() if app.startswith(PACKAGES)}


def note_tasks():
    current_app.loader.import_default_modules()
    for name, task in current_app.tasks.items():
        if not name.startswith("celery."):
            parts["tasks"][name] = set(inspect.signature(task.run).parameters)


def note_chart():
    def note(subject, values):
        for key, value in values.items():
            parts["chart"][subject].add(key)
            if isinstance(value, dict):
                note(f"{subject}.{key}", value)

    note("values", yaml.safe_load((CHART / "values.yaml").read_text()))


def note_migrations():
    for path in (path for package in PACKAGES for path in Path(package).rglob("migrations/[0-9]*.py")):
        parts["migrations"][path.name].add(hashlib.sha256(path.read_text().encode()).hexdigest())


if __name__ == "__main__":
    for step in (
        note_settings,
        note_literals,
        note_routes,
        note_api,
        note_commands,
        note_tasks,
        note_chart,
        note_migrations,
    ):
        step()
    print(
        json.dumps({part: {key: sorted(names) for key, names in subjects.items()} for part, subjects in parts.items()})
    )
