"""Filters and tags that every template has."""

import zlib
from datetime import datetime
from typing import Any

from django import forms, template
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from quotas.formats import policy_document
from quotas.rules.amounts import ANY, GPU

register = template.Library()

COLOURS = 12
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@register.filter
def gpus(amount: int | None) -> str:
    return "no limit" if amount is None else f"{amount / GPU:,.3f}".rstrip("0").rstrip(".")


@register.filter
def model_name(model: str) -> str:
    return "all models" if model == ANY else model


@register.filter
def colour(name: str) -> int:
    """The same name always gets the same one."""
    return zlib.crc32(name.encode()) % COLOURS


@register.filter
def inline(value: Any) -> str:
    return policy_document.inline(value)


@register.filter
def age(moment: datetime) -> SafeString:
    seconds = max(0, int((timezone.now() - moment).total_seconds()))
    text = next((f"{seconds // size} {unit}" for unit, size in _UNITS if seconds >= size), "0 s")
    return format_html(
        '<time class="text-nowrap" datetime="{}" title="{}">{}</time>', moment.isoformat(), _utc(moment), text
    )


@register.filter
def when(moment: datetime) -> SafeString:
    return format_html('<time class="text-nowrap" datetime="{}">{}</time>', moment.isoformat(), _utc(moment))


@register.filter
def control(field: forms.BoundField) -> SafeString:
    widget = field.field.widget
    kinds = ((forms.CheckboxInput, "form-check-input"), (forms.Select, "form-select"))
    style = next((name for kind, name in kinds if isinstance(widget, kind)), "form-control")
    classes = [style, widget.attrs.get("class", ""), "is-invalid" if field.errors else ""]
    return field.as_widget(attrs={"class": " ".join(filter(None, classes))})


@register.simple_tag
def icon(name: str) -> SafeString:
    sprite = static("vendor/tabler-icons/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.simple_tag
def link(route: str, **query: object) -> str:
    """A route's address with a query."""
    return f"{reverse(route)}?{urlencode({key: value for key, value in query.items() if value})}"


@register.inclusion_tag("parts/sort.html", takes_context=True)
def sortable(context: template.Context, key: str, label: str, classes: str = "") -> dict[str, object]:
    """A column's heading. `key` is its first order, with - before it for descending."""
    query = context["request"].GET.copy()
    current, name = query.get("sort", ""), key.lstrip("-")
    order = {name: "ascending", f"-{name}": "descending"}.get(current)
    query["sort"] = {"ascending": f"-{name}", "descending": name}.get(order or "", key)
    query.pop("page", None)
    return {"label": label, "order": order, "query": query.urlencode(), "classes": classes}


@register.inclusion_tag("parts/nav_link.html", takes_context=True)
def nav_link(context: template.Context, route: str, label: str, symbol: str) -> dict[str, object]:
    address, path = reverse(route), context["request"].path
    current = path == address or (address != "/" and path.startswith(address))
    return {"address": address, "label": label, "symbol": symbol, "current": current}


def _utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
