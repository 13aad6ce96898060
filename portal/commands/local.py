"""The portal on this machine. Whoever can reach its database is an administrator."""

from typing import Any

import click
from django.http import Http404

from portal import storage
from portal.commands.common import local_actor
from portal.commands.protocol import Json
from quotas.access.rules import Viewer
from quotas.ledger.state import current_policy
from quotas.overview import api as overview
from quotas.policy import document as policy_document
from quotas.policy import quota_table
from quotas.policy.editing import outcome_api
from quotas.policy.editing import services as policy
from quotas.policy.spec import Policy
from quotas.workloads import api as workloads
from quotas.workloads.queries import find_pod


def _stored_policy() -> Policy:
    storage.prepare()
    return current_policy()


class LocalPortal:
    def apply(self, document: bytes, *, source: str, **flags: Any) -> Json:
        with policy_document.read(document, _stored_policy) as patch:
            storage.prepare()
            outcome = policy.apply_document(patch, actor=local_actor(), source=source, **flags)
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
        try:
            return workloads.PodDetail.dump(workloads.in_detail(find_pod(_administrator(), namespace, name)))
        except Http404 as error:
            raise click.ClickException(str(error)) from error


def _administrator() -> Viewer:
    actor = local_actor()
    return Viewer(actor.name, actor.via, is_admin=True)
