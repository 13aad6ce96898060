"""Makes every form safe to send twice, and its answer safe to reload or go back to.

`{% csrf_token %}` gives each form a random key. A POST with the key and the values of an earlier one gets the earlier
answer. A view needs to keep only one rule: once it has changed something, it redirects or returns `show_once(page)`.
Any other page, such as a preview or a form with errors, has changed nothing and is worked out again.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from datetime import timedelta

from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import rotate_token
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.encoding import escape_uri_path
from django.utils.http import escape_leading_slashes

from portal.pages import resending
from portal.pages.resending import KEY_FIELD
from portal.pages.sealing import fingerprint, seal, unseal
from quotas.access.models import User
from quotas.access.services import has_left, viewer_of
from quotas.common.locks import exclusive
from quotas.submissions import services as submissions
from quotas.submissions.models import Submission

Handler = Callable[[HttpRequest], HttpResponse]

RECEIPT = "sent"  # the query parameter that names a POST's answer
DOUBLE_CLICK = timedelta(seconds=10)  # a later repeat is told that it is one


def show_once(page: HttpResponse) -> HttpResponse:
    """For a page that shows a secret which the POST has made. A reload does not show it again."""
    page.holds_secret = True  # type: ignore[attr-defined]
    return page


def middleware(get_response: Handler) -> Handler:
    def answer(request: HttpRequest) -> HttpResponse:
        if request.path.startswith("/api/"):
            return get_response(request)
        receipt = _take_receipt(request)  # a form with no action is sent to its page's address, receipt and all
        if request.method == "GET" and receipt:
            response = _kept_page(request, receipt)
        elif request.method == "POST" and request.POST.get(KEY_FIELD):
            receipt = _receipt_for(request)
            with exclusive(f"form-{receipt[0]}"):  # one of 16, since each name is a file beside SQLite's
                earlier = submissions.find(_digest(receipt))
                repeated = _repeat(request, receipt, earlier) if earlier else None
                response = repeated or _answer(request, receipt, get_response)
        else:
            return get_response(request)
        add_never_cache_headers(response)
        return response

    return answer


def _answer(request: HttpRequest, receipt: str, get_response: Handler) -> HttpResponse:
    digest, cookie = _digest(receipt), _csrf_cookie(request)
    sender, session_key, pending = _login(request), request.session.session_key, _messages(request)
    if sender:  # strangers cause no writes until they have signed in
        submissions.begin(digest, sender)
        _start_from_last_save(request, sender)
    response = get_response(request)
    if response.status_code >= 500:
        return response  # nobody knows how far it got, so it stays unanswered
    record = Submission(id=digest, login=_login(request))
    location, is_secret = response.get("Location", ""), hasattr(response, "holds_secret")
    if location.startswith("/") and (sender or record.login):
        record.location = location
        if hasattr(request, "saved_base"):
            record.form, record.base = _form_of(request), request.saved_base
        record.messages = [message for message in _messages(request) if message not in pending]
        if request.session.session_key not in (None, session_key):
            request.session.save()  # before a repeat that waits for the lock reads it
            record.sealed = seal(str(request.session.session_key).encode(), receipt, cookie)
        submissions.finish(record)
    elif record.login and _is_page(response) and (is_secret or _is_browser(request)):
        content = zlib.compress(b"%d %b" % (response.status_code, response.content), 1)
        record.sealed = seal(content, *_page_key(request, receipt))
        record.shows_left = int(_is_browser(request)) if is_secret else None
        submissions.finish(record)
        return _to_kept_page(request, receipt) if _is_browser(request) else response
    elif sender:
        submissions.forget(digest)
    return response


def _start_from_last_save(request: HttpRequest, sender: str) -> None:
    """An `EditForm` that comes back with other values is compared with what it last saved, not what it first showed."""
    if "base" in request.POST and (base := submissions.last_saved(_form_of(request), sender)) is not None:
        values = request.POST.copy()
        values["base"] = json.dumps(base)
        request.POST = values  # type: ignore[assignment]


def _form_of(request: HttpRequest) -> str:
    return fingerprint(request.path, request.POST[KEY_FIELD])


def _repeat(request: HttpRequest, receipt: str, earlier: Submission) -> HttpResponse | None:
    """None if the view must answer anew."""
    if earlier.location:
        _hand_over_session(request, receipt, earlier)
    if earlier.login != _login(request):
        return None
    if not earlier.answered:
        return resending.interrupted(request)
    if earlier.location:
        said = earlier.messages
        if timezone.now() - earlier.at > DOUBLE_CLICK:
            said = [[messages.INFO, "This form had been sent already, so nothing was done again."]]
        for level, text in (message for message in said if message not in _messages(request)):
            messages.add_message(request, level, text)
        return HttpResponseRedirect(earlier.location)
    if earlier.shows_left is None:
        return None
    submissions.allow_showing(earlier.id)  # a browser drops the first answer when it sends again
    return _to_kept_page(request, receipt) if _is_browser(request) else _kept_page(request, receipt)


def _hand_over_session(request: HttpRequest, receipt: str, earlier: Submission) -> None:
    """Signing in or changing a password starts a new session, whose cookie went with the answer that was dropped."""
    if earlier.sealed is None or submissions.secret_has_lapsed(earlier):
        return
    key = unseal(bytes(earlier.sealed), receipt, _csrf_cookie(request))
    if key and key.decode() != request.session.session_key and request.session.exists(key.decode()):
        request.session = type(request.session)(key.decode())
        request.session.modified = True
        request.user = auth.get_user(request)
        rotate_token(request)


def _kept_page(request: HttpRequest, receipt: str) -> HttpResponse:
    kept, login = submissions.find(_digest(receipt)), _login(request)
    is_secret = kept is not None and kept.shows_left is not None
    if kept and kept.sealed is not None and login and kept.login == login:
        content = unseal(bytes(kept.sealed), *_page_key(request, receipt))
        if content and (
            not is_secret or (not submissions.secret_has_lapsed(kept) and submissions.take_showing(kept.id))
        ):
            status, _, html = zlib.decompress(content).partition(b" ")
            return HttpResponse(html, status=int(status))
    if login and is_secret:
        messages.info(request, "That page held a secret, so it was shown only once. Nothing was done again.")
    elif login:
        messages.info(request, "The answer to that form is no longer kept. Nothing was done again.")
    return HttpResponseRedirect(_address(request))


def _to_kept_page(request: HttpRequest, receipt: str) -> HttpResponse:
    return HttpResponseRedirect(_address(request, **{RECEIPT: receipt}), status=303)


def _address(request: HttpRequest, **more: str) -> str:
    query = request.GET.copy()
    query.update(more)
    return escape_leading_slashes(escape_uri_path(request.path)) + (f"?{query.urlencode()}" if query else "")


def _take_receipt(request: HttpRequest) -> str:
    if RECEIPT not in request.GET:
        return ""
    query = request.GET.copy()
    receipt = query.pop(RECEIPT)[-1]
    request.GET, request.META["QUERY_STRING"] = query, query.urlencode()  # type: ignore[assignment]
    return receipt


def _receipt_for(request: HttpRequest) -> str:
    values = sorted(item for item in request.POST.lists() if item[0] != "csrfmiddlewaretoken")
    files = []
    for name in sorted(request.FILES):
        for upload in request.FILES.getlist(name):
            content = hashlib.sha256()
            for chunk in upload.chunks():
                content.update(chunk)
            upload.seek(0)
            files.append((name, upload.name, content.digest()))
    return fingerprint(request.get_full_path(), values, files)


def _digest(receipt: str) -> str:
    """The receipt is part of the key to what is sealed, so it is not stored itself."""
    return hashlib.sha256(receipt.encode()).hexdigest()


def _page_key(request: HttpRequest, receipt: str) -> tuple[object, ...]:
    """A kept page opens only in the browser that sent its form, and only for the rights that it was made for."""
    assert isinstance(request.user, User)
    viewer = viewer_of(request.user)
    return receipt, _csrf_cookie(request), viewer.is_admin, viewer.is_auditor, sorted(viewer.roles.items())


def _csrf_cookie(request: HttpRequest) -> str:
    """A secret that the browser has and the database has not."""
    return str(request.META.get("CSRF_COOKIE", ""))


def _login(request: HttpRequest) -> str:
    return request.user.username if isinstance(request.user, User) and not has_left(request.user) else ""


def _messages(request: HttpRequest) -> list[list[object]]:
    """Those that wait to be shown, which go on waiting."""
    storage = messages.get_messages(request)
    waiting: list[list[object]] = [[message.level, str(message)] for message in storage]
    storage.used = False  # type: ignore[union-attr]
    return waiting


def _is_browser(request: HttpRequest) -> bool:
    """A script has no history to protect, and gets its page at once."""
    return "text/html" in request.headers.get("Accept", "")


def _is_page(response: HttpResponse) -> bool:
    is_html = response.get("Content-Type", "").startswith("text/html")
    return is_html and not response.streaming and not response.has_header("Location")
