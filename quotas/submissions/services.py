"""The record of the forms that the pages have answered."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from quotas.submissions.models import Submission

SECRET_TIME = timedelta(minutes=5)  # for which a page with a secret, or a new session's key, can be had again
MAX_PAGES = 20  # that one person can go back to


def find(digest: str) -> Submission | None:
    return Submission.objects.filter(id=digest).first()


def last_saved(form: str, login: str) -> object:
    """The values that this editing form was last saved with, or None."""
    return Submission.objects.filter(form=form, login=login).values_list("base", flat=True).first()


def secret_has_lapsed(submission: Submission) -> bool:
    return timezone.now() - submission.at > SECRET_TIME


def begin(digest: str, login: str) -> None:
    """Committed before the form is acted on, so that a process which dies meanwhile leaves a trace."""
    Submission(id=digest, login=login, at=timezone.now()).save()


@transaction.atomic
def finish(submission: Submission) -> None:
    now = submission.at = timezone.now()
    submission.answered = True
    submission.save()
    rows = Submission.objects.only("id")
    if submission.form:  # going back to the values of an earlier save is an edit, and no repeat
        rows.filter(form=submission.form, login=submission.login).exclude(id=submission.id).delete()
    rows.filter(at__lt=now - timedelta(seconds=settings.SESSION_COOKIE_AGE)).delete()  # its form has expired too
    pages = rows.filter(answered=True, location="", shows_left=None)
    rows.filter(at__lt=now - SECRET_TIME).exclude(sealed=None).exclude(id__in=pages).update(sealed=None)
    oldest = pages.filter(login=submission.login).order_by("-at").values_list("id", flat=True)[MAX_PAGES:]
    rows.filter(id__in=list(oldest)).delete()


def forget(digest: str) -> None:
    Submission.objects.filter(id=digest).delete()


def allow_showing(digest: str) -> None:
    Submission.objects.filter(id=digest).update(shows_left=F("shows_left") + 1)


def take_showing(digest: str) -> bool:
    return bool(Submission.objects.filter(id=digest, shows_left__gt=0).update(shows_left=F("shows_left") - 1))
