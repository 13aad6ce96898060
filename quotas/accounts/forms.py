from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone

from portal.pages.edit_form import EditForm
from portal.pages.fields import SecretField
from quotas.access.models import PortalRole, User
from quotas.accounts import services as people
from quotas.accounts import tokens
from quotas.notifications.forms import KindsField
from quotas.notifications.rules import KINDS

_AS_TYPED = {"autocapitalize": "none", "spellcheck": "false"}
_PASSWORD_RULE = "At least 10 characters, and not a common one."


def _password(label: str, kind: str, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": f"{kind}-password"})
    return forms.CharField(label=label, strip=False, max_length=1000, widget=widget, **options)


def _given_password(label: str, **options: Any) -> SecretField:
    """One that an administrator sets for someone else."""
    return SecretField(label=label, strip=False, max_length=1000, **options)


def _role() -> forms.ChoiceField:
    choices = [
        (PortalRole.NONE, "None: team roles only"),
        (PortalRole.AUDITOR, "Auditor: sees everything"),
        (PortalRole.ADMIN, "Administrator: changes everything"),
    ]
    return forms.ChoiceField(label="Portal role", choices=choices, required=False)


def _email() -> forms.EmailField:
    hint = "For notifications. Not needed if the login is an email address."
    return forms.EmailField(label="Email address", max_length=people.MAX_EMAIL, required=False, help_text=hint)


class MailForm(EditForm):
    email = _email()
    kinds = KindsField(label="Mail me about", required=False, help_text="You get only what concerns your roles.")

    def __init__(self, data: Any, user: User, *, sets_address: bool) -> None:
        wanted = [kind for kind in KINDS if kind not in user.muted_kinds]
        super().__init__(data, {"kinds": wanted} | ({"email": user.email} if sets_address else {}))
        if not sets_address:
            del self.fields["email"]


class LoginForm(forms.Form):
    username = forms.CharField(
        label="Login", max_length=150, widget=forms.TextInput({"autocomplete": "username", **_AS_TYPED})
    )
    password = _password("Password", "current")


class PasswordForm(forms.Form):
    current = _password("Current password", "current")
    password = _password("New password", "new", help_text=_PASSWORD_RULE)
    again = _password("New password again", "new")

    def clean_again(self) -> str:
        again: str = self.cleaned_data["again"]
        if again != self.cleaned_data.get("password", again):
            raise forms.ValidationError("The two new passwords differ.")
        return again


class TokenForm(forms.Form):
    name = forms.CharField(max_length=tokens.MAX_NAME, help_text="What will use it, such as laptop or nightly report.")
    team = forms.ChoiceField(
        label="Acts as", required=False, help_text="A team's token has a member's rights there, and none of yours."
    )
    days = forms.TypedChoiceField(
        label="Expires",
        coerce=int,
        initial=90,
        choices=[(7, "In 7 days"), (30, "In 30 days"), (90, "In 90 days"), (365, "In a year"), (0, "Never")],
    )
    read_only = forms.BooleanField(label="Read-only", required=False, initial=True)

    def __init__(self, data: Any, teams: Iterable[str]) -> None:
        super().__init__(data)
        choices = [("", "You"), *((team, f"Team {team}") for team in sorted(teams))]
        if len(choices) > 1:
            self.fields["team"].choices = choices  # type: ignore[attr-defined]
        else:
            self.fields["team"] = forms.CharField(required=False, widget=forms.HiddenInput)  # the service refuses any

    def terms(self) -> dict[str, Any]:
        days = self.cleaned_data["days"]
        expiry = timezone.now() + timedelta(days=days) if days else None
        return {name: self.cleaned_data[name] for name in ("name", "team", "read_only")} | {"expires_at": expiry}


class SearchForm(forms.Form):
    q = forms.CharField(required=False, max_length=150)


class NewAccountForm(forms.Form):
    username = forms.CharField(
        label="Login",
        max_length=150,
        widget=forms.TextInput({"autocomplete": "off", **_AS_TYPED}),
        help_text="The name that teams list among their members. Capitals make no difference.",
    )
    email = _email()
    role = _role()
    password = _given_password("Password", help_text=f"{_PASSWORD_RULE} They can change it once signed in.")


class AccountForm(EditForm):
    email = _email()
    role = _role()
    active = forms.BooleanField(
        label="The account is on",
        required=False,
        help_text="Turning it off shuts the person out at once and revokes their tokens for good.",
    )
    password = _given_password(
        "New password", required=False, help_text=f"Leave empty to keep the present one. {_PASSWORD_RULE}"
    )

    def __init__(self, data: Any, user: User) -> None:
        stored = {"role": user.role, "active": user.is_active, "email": user.email}
        super().__init__(data, stored | ({} if user.provider_seen_at else {"password": user.password}))
        if user.provider_seen_at:
            del self.fields["password"]
