"""What the watcher sees of nodes, namespaces and devices."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from quotas.models import DeviceClass, DeviceSlice, Namespace, Node
from quotas.services.book import Book
from quotas.services.relayout import relayout

Item = TypeVar("Item", Node, Namespace, DeviceClass, DeviceSlice)

_DECISIVE = {"labels", "allocatable", "cpu", "memory", "kinds", "node", "devices"}


def record(book: Book, table: type[Item], present: Iterable[Item], gone: Collection[str] = ()) -> None:
    """Writes only what differs, so a node's heartbeat costs one read."""
    latest = {item.name: item for item in present}
    stored = table.objects.in_bulk(latest)
    fields = [field.attname for field in table._meta.concrete_fields if not field.primary_key]
    differences = {
        name: {field for field in fields if name not in stored or getattr(item, field) != getattr(stored[name], field)}
        for name, item in latest.items()
    }
    table.objects.bulk_create(
        [latest[name] for name, differing in differences.items() if differing],
        batch_size=500,
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=fields,
    )
    deleted, _ = table.objects.filter(name__in=gone).delete() if gone else (0, {})
    if deleted or any(differing & _DECISIVE for differing in differences.values()):
        relayout(book, "inventory_stamp")


def record_list(book: Book, table: type[Item], everything: Collection[Item]) -> None:
    names = {item.name for item in everything}
    record(
        book, table, everything, [name for name in table.objects.values_list("name", flat=True) if name not in names]
    )
