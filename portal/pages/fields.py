"""Form fields that several pages use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils import timezone

from portal.pages.resending import KEPT_SUFFIX
from portal.pages.sealing import seal, unseal
from quotas.planner.amounts import MAX_GPUS, to_amount, to_decimal

_CODE = {"class": "font-monospace", "spellcheck": "false", "autocapitalize": "none"}


def code_area(rows: int, placeholder: str = "") -> forms.Textarea:
    return forms.Textarea({**_CODE, "rows": rows, "placeholder": placeholder})


class AmountField(forms.DecimalField):
    """People type GPUs; the value is an amount."""

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=Decimal("0.001"), max_value=MAX_GPUS, decimal_places=3, **options)

    def prepare_value(self, value: Any) -> Any:
        return to_decimal(value) if isinstance(value, int) else value

    def clean(self, value: Any) -> int:
        return to_amount(super().clean(value))


class MomentField(forms.DateTimeField):
    widget = forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        """The browser's control does not say which zone it means."""
        bound = super().get_bound_field(form, field_name)
        bound.label = f"{bound.label} ({timezone.get_default_timezone_name()})"
        return bound


class _Unreadable(str):
    """A kept secret that can no longer be opened, as it was sent."""


class _SecretInput(forms.PasswordInput):
    template_name = "forms/secret.html"

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        context = super().get_context(name, value, attrs)
        if isinstance(value, _Unreadable):
            context["kept"] = value
        elif value:
            context["kept"] = seal(value.encode(), name).decode()
            context["widget"]["attrs"] |= {
                "required": False,
                "placeholder": "Kept as you typed it. Type to replace it.",
            }
        return context | {"kept_name": name + KEPT_SUFFIX}

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        if data.get(name) or not (kept := data.get(name + KEPT_SUFFIX)):
            return data.get(name)
        secret = unseal(kept.encode(), name)
        return _Unreadable(kept) if secret is None else secret.decode()


class SecretField(forms.CharField):
    """Never shown again. A form that comes back with an error carries it encrypted, so the next try still has it."""

    widget = _SecretInput({"autocomplete": "new-password"})

    def to_python(self, value: Any) -> str | None:
        if isinstance(value, _Unreadable):
            raise ValidationError("What you typed here could not be kept. Type it again.")
        return super().to_python(value)


class WordsField(forms.CharField):
    """A list, with commas, spaces or line breaks between its items."""

    widget = code_area(2)

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> Any:
        return re.findall(r"[^\s,;]+", super().clean(value))


class SelectorField(forms.CharField):
    widget = code_area(2, "example.com/label=value")

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else value

    def clean(self, value: Any) -> Any:
        selector: dict[str, str] = {}
        for pair in filter(str.strip, re.split(r"[\n,]", super().clean(value))):
            if not (match := re.fullmatch(r"([^=:]+)[=:](.*)", pair, re.DOTALL)):
                raise ValidationError(f"Write {pair.strip()[:80]!r} as label=value.")
            if (key := match[1].strip()) in selector:
                raise ValidationError(f"{key[:80]} is given twice.")
            selector[key] = match[2].strip()
        return selector


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    placeholder: str = ""
    options: tuple[str, ...] = ()  # a drop-down list, whose first option is the default


class RowsWidget(forms.Widget):
    template_name = "forms/rows.html"
    use_fieldset = True

    def __init__(self, columns: tuple[Column, ...]) -> None:
        super().__init__()
        self.columns = columns

    def format_value(self, value: Any) -> Any:
        return [[(column, row.get(column.key, "")) for column in self.columns] for row in value or [{}]]

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        return super().get_context(name, value, attrs) | {"columns": self.columns, "blank": self.format_value(None)[0]}

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> list[dict[str, str]]:
        """A row in which nothing is typed does not count."""
        assert isinstance(data, QueryDict)
        lists = (data.getlist(f"{name}.{column.key}") for column in self.columns)
        rows = (dict(zip(self.columns, map(str.strip, cells), strict=True)) for cells in zip(*lists, strict=False))
        typed = (row for row in rows if any(text for column, text in row.items() if not column.options))
        return [{column.key: text for column, text in row.items() if text} for row in typed]


class RowsField(forms.Field):
    def __init__(self, *columns: Column, **options: Any) -> None:
        super().__init__(widget=RowsWidget(columns), **options)
        self.columns = columns

    def rows_of(self, items: list[dict[str, Any]]) -> list[dict[str, str]]:
        """A list from the policy document, as this field would send it back."""
        defaults = {column.key: column.options[0] for column in self.columns if column.options}
        return [defaults | {key: str(value) for key, value in item.items()} for item in items]
