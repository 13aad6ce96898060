"""Notifications are rows first."""


def notify(kind: str, key: str, team: str, subject: str, body: str, *, path: str = "") -> None:
    """Call inside the transaction that makes it true. A `key` that was used before for this `kind` is dropped.

    `team` is empty for what concerns only administrators, and `path` is the page to link to.
    """
