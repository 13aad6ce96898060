from typing import Any

from django import forms

from quotas.notifications.rules import KINDS


class KindsField(forms.MultipleChoiceField):
    def __init__(self, **options: Any) -> None:
        widget = forms.CheckboxSelectMultiple()
        widget.template_name = "forms/checks.html"
        super().__init__(choices=KINDS, widget=widget, **options)
