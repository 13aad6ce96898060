from typing import Any

from django import forms

from portal.pages.choices import Checks
from quotas.notifications.rules import KINDS


class KindsField(forms.MultipleChoiceField):
    def __init__(self, **options: Any) -> None:
        super().__init__(choices=KINDS, widget=Checks, **options)
