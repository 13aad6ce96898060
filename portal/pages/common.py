"""What every page shares: who is looking, and how a service's refusal reaches them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django import forms
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import NON_FIELD_ERRORS, DisallowedHost, PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from quotas.api import errors as api_errors
from quotas.models import User
from quotas.services.access import has_left, viewer_of
from quotas.services.errors import ConflictError

View = Callable[..., HttpResponse]

_TITLES = {400: "That request is not valid", 403: "Not allowed", 404: "Not found", 409: "That is no longer possible"}


def page(*methods: str) -> Callable[[View], View]:
    """For signed-in people. The view gets the request, the viewer and the route's arguments."""

    def decorate(view: View) -> View:
        @wraps(view)
        def answer(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not isinstance(request.user, User) or has_left(request.user):
                return _to_login(request)
            viewer = request.viewer = viewer_of(request.user)  # type: ignore[attr-defined]
            try:
                return view(request, viewer, **arguments)
            except (ValidationError, PermissionDenied, Http404, ConflictError) as error:
                return error_page(request, error)

        return never_cache(require_http_methods(list(methods or ("GET", "HEAD")))(answer))

    return decorate


def error_page(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, ValidationError):
        status, lines = 400, _lines(exception)
    else:
        status = 403 if isinstance(exception, PermissionDenied) else 404 if isinstance(exception, Http404) else 409
        lines = [text for text in exception.args if isinstance(text, str)]
    return render(request, "error.html", {"title": _TITLES[status], "lines": lines}, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django refuses these before any view runs."""
    cause = "The request is too large or malformed."
    if isinstance(exception, DisallowedHost):
        cause = "The portal does not answer to this host name. See GPUQUOTA_PUBLIC_URL and GPUQUOTA_ALLOWED_HOSTS."
    if request.path.startswith("/api/"):
        return api_errors.handle(api_errors.HttpError(400, cause), {"request": request})
    return error_page(request, ValidationError(cause))


@contextmanager
def errors_on(form: forms.BaseForm) -> Iterator[None]:
    """Shows a service's refusal beside the field that it names, and keeps what was typed."""
    try:
        yield
    except ValidationError as error:
        for field, messages in _by_field(error).items():
            form.add_error(field if field in form.fields else None, ValidationError(messages))
    except ConflictError as error:
        form.add_error(None, str(error))


def _by_field(error: ValidationError) -> dict[str, list[str]]:
    return error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}


def _lines(error: ValidationError) -> list[str]:
    faults = _by_field(error).items()
    return [text if field == NON_FIELD_ERRORS else f"{field}: {text}" for field, texts in faults for text in texts]


def _to_login(request: HttpRequest) -> HttpResponse:
    if "HX-Request" in request.headers:  # a live region must not swallow the sign-in page
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    return redirect_to_login(request.get_full_path())
