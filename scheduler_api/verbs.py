"""What every scheduler's call goes through: the token, the size limit, errors and metrics."""

import base64
import hmac
import logging
import time
from collections.abc import Callable
from functools import wraps

import msgspec
from django.conf import settings
from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, HttpResponse, UnreadablePostError

from quotas.kube.formats.scheduler_config import resources_named_by
from scheduler_api.metrics import count_call

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 128 * 2**20


class BadRequestError(Exception):
    pass


class TooLargeError(Exception):
    pass


def verb(answer: Callable[[bytes], object]) -> Callable[[HttpRequest], HttpResponse]:
    """Failures that a real scheduler can meet are sent as 200 with `Error`.

    For any other status it drops our text and puts the URL, with the token in it, into the pod's events.
    """

    @wraps(answer)
    def view(request: HttpRequest) -> HttpResponse:
        if not _is_authorised(request.META.get("HTTP_AUTHORIZATION", "")):
            count_call(request.path, "unauthorised")
            return _error(401, "the extender token is missing or wrong", {"WWW-Authenticate": 'Basic realm="gpuquota"'})
        if request.method != "POST":
            return _error(405, "send a POST", {"Allow": "POST"})
        started, outcome = time.perf_counter(), "error"
        try:
            body = msgspec.json.encode(answer(_read_body(request)))
            outcome = "answered"
            return json_response(body)
        except BadRequestError as error:
            outcome = "bad_request"
            return _error(400, str(error))
        except TooLargeError as error:
            return _error(200, str(error))
        except (DatabaseError, InterfaceError) as error:
            log.error("The database failed: %s", error)
            return _error(200, "the database is unavailable")
        except Exception:
            log.exception("%s failed", request.path)
            return _error(200, "internal error; see the scheduler API's log")
        finally:
            count_call(request.path, outcome, time.perf_counter() - started)

    return view


def verb_with_resources(answer: Callable[[bytes, list[str]], object]) -> Callable[[HttpRequest], HttpResponse]:
    """`answer` also gets the resources that the call's address names, as the printed configuration has it."""

    def view(request: HttpRequest) -> HttpResponse:
        user, _ = _credentials(request.META.get("HTTP_AUTHORIZATION", ""))
        listed = resources_named_by(
            user.decode(errors="replace"), request.GET if request.META.get("QUERY_STRING") else {}
        )
        return verb(lambda body: answer(body, listed))(request)

    return view


def json_response(body: bytes) -> HttpResponse:
    """Without its length it would go in chunks, each of which wakes the scheduler."""
    return HttpResponse(body, headers={"Content-Type": "application/json", "Content-Length": len(body)})


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _error(404, "no such route; the scheduler's urlPrefix ends in /scheduler, or Volcano's in /volcano")


def _read_body(request: HttpRequest) -> bytes:
    length = str(request.META.get("CONTENT_LENGTH", ""))
    if not length.isdecimal() or not int(length):
        raise BadRequestError("the body is empty, or was sent without Content-Length")
    if int(length) > MAX_BODY_BYTES:
        raise TooLargeError(f"the body is over {MAX_BODY_BYTES // 2**20} MiB; set nodeCacheCapable: true")
    try:
        return request.read()
    except UnreadablePostError as error:
        raise BadRequestError("the connection broke before the body ended") from error


def _is_authorised(header: str) -> bool:
    return not settings.EXTENDER_TOKEN or hmac.compare_digest(_credentials(header)[1], settings.EXTENDER_TOKEN.encode())


def _credentials(header: str) -> tuple[bytes, bytes]:
    """The user, and the password or bearer token. Each is empty if it was not sent."""
    scheme, _, credentials = header.partition(" ")
    given = credentials.strip(" ").encode("latin-1", "replace")  # the bytes as sent
    if scheme.lower() != "basic":
        return b"", given if scheme.lower() == "bearer" else b""
    try:
        user, _, password = base64.b64decode(given).partition(b":")
    except ValueError:
        return b"", b""
    return user, password


def _error(status: int, text: str, headers: dict[str, str] | None = None) -> HttpResponse:
    body = msgspec.json.encode({"Error": f"gpuquota failed the call ({text})"})
    return HttpResponse(body, content_type="application/json", status=status, headers=headers)
