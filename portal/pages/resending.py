"""When a form cannot be taken as it was sent, the page that says why keeps what was typed."""

from collections.abc import Sequence

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import resolve
from django.views import csrf

from portal.pages.sealing import seal
from quotas.audit.models import AuditEntry

KEY_FIELD = "submission"
OPENED_FIELD = "opened"
SECRET_FIELDS = frozenset({"address", "again", "current", "password"})
KEPT_SUFFIX = ".kept"  # of the hidden field that carries a secret from one try to the next

_OWN_PASSWORD_ROUTES = frozenset({"account", "login"})  # their passwords are typed again, never carried
_RENEWED = frozenset({"csrfmiddlewaretoken", KEY_FIELD})
_NOT_TYPED = _RENEWED | {
    OPENED_FIELD,
    "action",
    "allow_evictions",
    "base",
    "listed",
    "next",
    "save",
    "version",
    "were_locked",
}


def typed(request: HttpRequest) -> list[tuple[str, str]]:
    """What may be shown again: each field's name and text."""
    if request.method != "POST":
        return []
    return [
        (name.replace("_", " "), text)
        for name, values in request.POST.lists()
        if name not in _NOT_TYPED | SECRET_FIELDS and not name.endswith(KEPT_SUFFIX)
        if (text := ", ".join(filter(str.strip, values)))
    ]


def is_from_our_page(request: HttpRequest) -> bool:
    """Browsers name the origin of every POST, and no other site can make them name ours."""
    return request.headers.get("Origin") in (f"{request.scheme}://{request.get_host()}", *settings.CSRF_TRUSTED_ORIGINS)


def interrupted(request: HttpRequest) -> HttpResponse:
    text = "The portal failed while it handled this form, so it may have been saved or not. Check in another tab first."
    return _offer(request, 409, "This form was sent before", text)


def signed_out(request: HttpRequest) -> HttpResponse:
    text = "Nothing was changed. Sign in again in another tab, then come back to this one and send the form."
    return _offer(request, 403, "You are signed out", text, sign_in=True)


def overtaken(request: HttpRequest, changes: Sequence[AuditEntry]) -> HttpResponse:
    """A form with nothing to type only confirms what its page showed, so that page must be read again."""
    text = "Nothing was saved, because this happened after you opened the page:"
    reopen = not typed(request) or "version" in request.POST  # a deletion, with its reason
    return _offer(request, 409, "The page is out of date", text, changes=changes, reopen=reopen)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Signing in renews the CSRF token, which leaves the forms of older tabs with one that fails."""
    route = request.resolver_match and request.resolver_match.url_name
    is_foreign = "Origin" in request.headers and not is_from_our_page(request)
    if route == "logout" and "csrfmiddlewaretoken" in request.POST and not is_foreign:
        auth.logout(request)
        return redirect("login")
    if KEY_FIELD in request.POST and is_from_our_page(request):
        text = "Nothing was changed, because this browser has signed in again since the page was opened."
        return _offer(request, 403, "The form has expired", text)
    return csrf.csrf_failure(request, reason)


def _offer(request: HttpRequest, status: int, title: str, text: str, **more: object) -> HttpResponse:
    renewed = _RENEWED | {OPENED_FIELD} if hasattr(request, "opened") else _RENEWED
    carried = {name: given for name, given in request.POST.lists() if name not in renewed | SECRET_FIELDS}
    if resolve(request.path_info).url_name not in _OWN_PASSWORD_ROUTES:  # a repeat is answered before routing
        for name in sorted(SECRET_FIELDS):
            if secret := request.POST.get(name):
                carried[name + KEPT_SUFFIX] = [seal(secret.encode(), name).decode()]
    values = [(name, value) for name, given in carried.items() for value in given]
    context = {"title": title, "text": text, "values": values, "typed": typed(request), "uploads": list(request.FILES)}
    return render(request, "resend.html", context | more, status=status)
