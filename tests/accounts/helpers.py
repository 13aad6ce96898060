from django.test import Client

from quotas.audit.models import AuditEntry

PASSWORD = "a long enough one"
ELSEWHERE = [
    "https://elsewhere.invalid/",
    "//elsewhere.invalid/",
    "///elsewhere.invalid/",
    "/\\elsewhere.invalid/",
    "/\t/elsewhere.invalid/",
    "javascript:alert(1)",
    "tokens",
]
"""Values of `next` that must not be followed."""


def log_in(login="ada", password=PASSWORD, address="192.0.2.1", client=None, **fields):
    return (client or Client()).post(
        "/login/", {"username": login, "password": password, **fields}, REMOTE_ADDR=address
    )


def who(client):
    response = client.get("/account/")
    return response.context["viewer"] if response.status_code == 200 else None


def audited(section):
    entries = AuditEntry.objects.filter(section=section).order_by("id")
    return list(entries.values_list("actor", "door", "action", "name", "before", "after"))
