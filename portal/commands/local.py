"""The portal on this machine. Whoever can reach its database is an administrator."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import click
from django.core.exceptions import ValidationError
from django.http import Http404, QueryDict

from portal import storage
from portal.api import errors
from portal.api.shapes import page_of
from portal.commands.common import local_actor
from portal.commands.protocol import Json, NotFoundError
from quotas.access.rules import Viewer
from quotas.audit.services import checked_reason
from quotas.ledger.state import current_policy, current_snapshot
from quotas.nodes import api as nodes
from quotas.overview import api as overview
from quotas.policy import document as policy_document
from quotas.policy import quota_table
from quotas.policy.editing import outcome_api
from quotas.policy.editing import services as policy
from quotas.policy.spec import InvalidPolicyError, Policy, Problem
from quotas.queue import api as queue
from quotas.workloads import api as workloads
from quotas.workloads import fit_api
from quotas.workloads.queries import find_pod


def _stored_policy() -> Policy:
    storage.prepare()
    return current_policy()


class LocalPortal:
    def apply(self, document: bytes, *, source: str, **flags: Any) -> Json:
        try:
            actor = replace(local_actor(), reason=checked_reason(flags.pop("reason", "")))
        except ValidationError as error:
            raise InvalidPolicyError([Problem(("reason",), error.messages[0])]) from error
        with policy_document.read(document, _stored_policy) as patch:
            storage.prepare()
            outcome = policy.apply_document(patch, actor=actor, source=source, **flags)
        return outcome_api.report(outcome, dry_run=flags["dry_run"])

    def export(self) -> str:
        storage.prepare()
        return policy_document.write(current_policy())

    def export_table(self, kind: quota_table.Kind) -> bytes:
        storage.prepare()
        return quota_table.write(current_policy(), kind)

    def overview(self) -> Json:
        storage.prepare()
        return overview.Overview.dump(overview.read_overview(_administrator()))

    def pod(self, namespace: str, name: str) -> Json:
        storage.prepare()
        with _as_the_api():
            return workloads.PodDetail.dump(workloads.in_detail(find_pod(_administrator(), namespace, name)))

    def queue(self, query: dict[str, str]) -> Json:
        with _asking():
            return queue.QueuePage.dump(queue.list_queue.function(_administrator(), _query(query)))

    def nodes(self, query: dict[str, str]) -> Json:
        with _asking():
            return page_of(nodes.Node).dump(nodes.list_nodes.function(_administrator(), _query(query)))

    def fit(self, manifest: bytes, options: dict[str, str]) -> Json:
        with _asking():
            return fit_api.Fit.dump(fit_api.answer_to(_administrator(), manifest, fit_api.ManifestOptions(**options)))


@contextmanager
def _asking() -> Iterator[None]:
    """On a laptop with no server set, an empty answer would pass for the cluster's."""
    storage.prepare()
    if not current_snapshot().nodes:
        click.echo("Note: the portal on this machine knows no nodes. For another, set GPUQUOTA_SERVER.", err=True)
    with _as_the_api():
        yield


@contextmanager
def _as_the_api() -> Iterator[None]:
    """A refusal reads the same here as from a server."""
    try:
        yield
    except (Http404, ValidationError) as error:
        message = json.loads(errors.handle(error, {}).content)["message"]
        raise (NotFoundError if isinstance(error, Http404) else click.ClickException)(message) from error


def _query(values: dict[str, str]) -> QueryDict:
    return QueryDict(urlencode({key: value for key, value in values.items() if value}, errors="replace"))


def _administrator() -> Viewer:
    actor = local_actor()
    return Viewer(actor.name, actor.via, is_admin=True)
