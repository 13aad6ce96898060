from django.db import models


class Submission(models.Model):
    """A form that a page sent, and what it was answered, so that the same form sent again changes nothing."""

    id = models.TextField(primary_key=True)  # a digest of the form's key and values, which are not stored
    login = models.TextField(blank=True)  # who was signed in once it was answered
    at = models.DateTimeField(db_index=True)
    answered = models.BooleanField(default=False)
    location = models.TextField(blank=True)  # empty if the answer was a page and not a redirect
    messages = models.JSONField(default=list)
    sealed = models.BinaryField(null=True)  # the page, or a new session's key; only the sender's browser can open it
    shows_left = models.IntegerField(null=True)  # set for a page that holds a secret
    form = models.TextField(blank=True)  # a digest of the key alone, if the form edited stored values
    base = models.JSONField(null=True)  # that form's values once it was saved, without secrets
