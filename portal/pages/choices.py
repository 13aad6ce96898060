"""What the drop-down lists offer."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from quotas.access.rules import Role, Viewer
from quotas.ledger.state import current_snapshot
from quotas.planner.amounts import ANY

Choices = list[tuple[str, str]]


class Select(forms.Select):
    """Django's own renders a template for each option, which is too slow for a thousand teams."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return select(name, self.choices, value, self.build_attrs(self.attrs, attrs))  # type: ignore[arg-type]


class Checks(forms.CheckboxSelectMultiple):
    template_name = "forms/checks.html"


def select(name: str, choices: Iterable[tuple[str, str]], chosen: object, attrs: dict[str, Any]) -> SafeString:
    options = ((value, " selected" if value == chosen else "", label) for value, label in choices)
    markup = format_html_join("", '<option value="{}"{}>{}</option>', options)
    return format_html('<select name="{}"{}>{}</select>', name, flatatt(attrs), markup)


def plain(values: Iterable[str]) -> Choices:
    return [(value, value) for value in values]


def teams(viewer: Viewer, role: Role | None = None) -> Choices:
    """Those that the viewer sees, or in which they may act in that role."""
    names = current_snapshot().policy_index.teams
    return plain(name for name in names if (viewer.acts_as(role, name) if role else viewer.sees(name)))


def models() -> Choices:
    return plain(sorted(current_snapshot().models()))


def models_or_any(*also: str) -> Choices:
    return [(ANY, "Any model"), *plain(sorted({*current_snapshot().models(), *also} - {ANY}))]


def offer(form: forms.BaseForm, **choices: Choices) -> None:
    for name, options in choices.items():
        form.fields[name].choices = options  # type: ignore[attr-defined]
