"""What both ways of signing in share."""

import ipaddress
from datetime import timedelta

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme

from quotas.access.models import User
from quotas.accounts import sign_in
from quotas.accounts.forms import LoginForm


def start(request: HttpRequest, user: User, destination: str) -> HttpResponse:
    request.session.clear_expired()
    auth.login(request, user)
    request.session.set_expiry(timedelta(seconds=settings.SESSION_COOKIE_AGE))  # a fixed end, which use does not move
    return HttpResponseRedirect(destination)


def destination_of(request: HttpRequest) -> str:
    """Where to go after signing in: a path of this portal, whatever `next` says."""
    path = request.POST.get("next") or request.GET.get("next", "")
    ours = path.startswith("/") and path.isprintable() and url_has_allowed_host_and_scheme(path, None)
    return path if ours else "/"


def origin_of(request: HttpRequest) -> str:
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def address_of(request: HttpRequest) -> str:
    """Each proxy appends its caller to X-Forwarded-For. Entries further left are the client's own word."""
    peer = request.META.get("REMOTE_ADDR", "")
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), peer]
    claimed = hops[-1 - settings.PROXY_COUNT] if len(hops) > settings.PROXY_COUNT else peer
    return _network(claimed.strip()) or _network(peer)


def login_page(
    request: HttpRequest, destination: str, form: LoginForm | None = None, *, refusal: str = "", status: int = 200
) -> HttpResponse:
    context = {
        "form": (form or LoginForm()) if settings.LOCAL_LOGIN else None,
        "provider": settings.OIDC_NAME if settings.OIDC_ISSUER else "",
        "nobody": not settings.OIDC_ISSUER and not sign_in.anyone_has_password(),
        "next": destination,
        "refusal": refusal,
    }
    return render(request, "accounts/login.html", context, status=status)


def _network(text: str) -> str:
    if text.startswith("[") or text.count(":") == 1:  # some proxies add the port
        text = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))  # one host has a /64
