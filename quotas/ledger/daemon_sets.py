from collections.abc import Iterable

from django.db import transaction

from quotas.ledger.models.inventory import DaemonSet


def record(present: list[DaemonSet]) -> None:
    if _facts(present) != _facts(DaemonSet.objects.all()):
        with transaction.atomic():
            DaemonSet.objects.all().delete()
            DaemonSet.objects.bulk_create(present, batch_size=500)


def _facts(rows: Iterable[DaemonSet]) -> dict[tuple[str, str], object]:
    return {(row.namespace, row.name): (row.node_terms, row.tolerations) for row in rows}
