"""Signing in with a password."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from quotas.access.models import User
from quotas.access.services import has_left
from quotas.accounts import sessions, sign_in
from quotas.accounts.forms import LoginForm


@never_cache
@sensitive_post_parameters()
@require_http_methods(["GET", "HEAD", "POST"])
def login(request: HttpRequest) -> HttpResponse:
    destination = sessions.destination_of(request)
    if request.method != "POST":
        if isinstance(request.user, User) and not has_left(request.user):
            return HttpResponseRedirect(destination)
        return sessions.login_page(request, destination)
    form = LoginForm(request.POST)
    if not form.is_valid():
        return sessions.login_page(request, destination, form)
    typed = form.cleaned_data
    try:
        user = sign_in.check_password(typed["username"], typed["password"], sessions.address_of(request))
    except PermissionDenied as error:
        return sessions.login_page(request, destination, refusal=str(error), status=403)
    except sign_in.ThrottledError as error:
        response = sessions.login_page(request, destination, form, refusal=str(error), status=429)
        response["Retry-After"] = error.seconds
        return response
    if user is None:
        return sessions.login_page(request, destination, form, refusal="The login or the password is wrong.")
    return sessions.start(request, user, destination)
