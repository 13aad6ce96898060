"""The base of every form that edits stored values."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, QueryDict

from portal.pages.fields import SecretField
from portal.pages.sealing import fingerprint

Values = dict[str, Any]


class EditForm(forms.Form):
    """Carries the values that it was opened with, so that only what this editor changed is saved.

    Give it each field's stored value, as JSON that equals what the field cleans to, and save `edits()`.
    """

    base = forms.JSONField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: QueryDict | None, stored: Mapping[str, Any], **options: Any) -> None:
        super().__init__(None if data is None else data.copy(), **options)
        self.open_on(stored)

    def open_on(self, stored: Mapping[str, Any]) -> None:
        """Call it again after adding or removing fields."""
        self.stored: Values = {
            name: fingerprint(value) if self._is_secret(name) else value
            for name, value in stored.items()
            if name in self.fields
        }
        self.initial = {name: value for name, value in self.stored.items() if not self._is_secret(name)}
        self.initial["base"] = self.stored
        for name in self.stored:  # after Back, a browser would put its old values into a form with a new base
            self.fields[name].widget.attrs.setdefault("autocomplete", "off")

    def edits(self) -> Values:
        return {name: self.cleaned_data[name] for name in self._edited()}

    def clean(self) -> None:
        """Where someone else has changed the same field meanwhile, say so. A second try then overrules them."""
        base = self._base()
        for name in self._edited():
            if self.stored[name] not in (base[name], self.cleaned_data[name]):
                theirs = "Save again to replace it." if self._is_secret(name) else f"It is now: {self.spoken(name)}"
                self.add_error(name, f"Someone changed this while you were editing. {theirs}")
                base[name] = self.stored[name]
        self.data["base"] = self.fields["base"].prepare_value(base)  # type: ignore[index]

    def spoken(self, name: str) -> str:
        """The stored value, in the form's own words."""
        value, labels = self.stored[name], dict(getattr(self.fields[name], "choices", ()))
        if isinstance(value, bool):
            return "ticked" if value else "not ticked"
        items = value if isinstance(value, list) else [value]
        return ", ".join(str(labels.get(item, item)) for item in items) or "empty"

    def remember_save(self, request: HttpRequest) -> None:
        """`submissions` keeps these values as the base for when the same form comes back with others."""
        base, edited = self._base(), self._edited()
        request.saved_base = {  # type: ignore[attr-defined]
            name: self.cleaned_data[name] if name in edited else base[name]
            for name in self.stored
            if not (name in edited and self._is_secret(name))
        }

    def after_saving(self, request: HttpRequest) -> None:
        """Also says where the form showed values that were out of date, which were not written."""
        self.remember_save(request)
        base, edited = self._base(), self._edited()
        for name in self.stored:
            if name not in edited and base[name] != self.stored[name] and not self._is_secret(name):
                text = f"Someone changed “{self[name].label}” while you were editing. It stays: {self.spoken(name)}"
                messages.info(request, text)

    def _base(self) -> Values:
        given = self.cleaned_data.get("base")
        return self.stored | (given if isinstance(given, dict) else {})

    def _edited(self) -> list[str]:
        untouched = {name: "" if self._is_secret(name) else value for name, value in self._base().items()}
        return [
            name
            for name in self.stored
            if not self.fields[name].disabled and self.cleaned_data.get(name, untouched[name]) != untouched[name]
        ]

    def _is_secret(self, name: str) -> bool:
        return isinstance(self.fields.get(name), SecretField)
