"""Health routes. They need no token, so they give ages and counts, never names or error texts."""

from django.conf import settings
from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, JsonResponse

from quotas.ledger.health import Health, read_health


def healthz(request: HttpRequest) -> JsonResponse:
    """200 while the process lives: restarting it would mend neither the database nor the watcher."""
    if settings.LET_ALL_THROUGH:  # a database that hangs must not fail the probes
        return JsonResponse({"status": "degraded", "lets_all_through": True})
    return JsonResponse(_report(_read()))


def ready_to_serve(request: HttpRequest) -> JsonResponse:
    if settings.LET_ALL_THROUGH:
        return healthz(request)
    health = _read()
    return JsonResponse(_report(health), status=200 if health else 503)


def ready_to_decide(request: HttpRequest) -> JsonResponse:
    if settings.LET_ALL_THROUGH:
        return healthz(request)
    health = _read()
    return JsonResponse(_report(health), status=200 if health and health.listed else 503)


def _read() -> Health | None:
    try:
        return read_health()
    except (DatabaseError, InterfaceError):
        return None


def _report(health: Health | None) -> dict[str, object]:
    if health is None:
        return {"status": "degraded", "database": False}
    return {
        "status": "degraded" if health.degraded else "ok",
        "database": True,
        "listed": health.listed,
        "watch_age_seconds": health.watch_age_seconds,
        "sync_age_seconds": health.sync_age_seconds,
        "failing_targets": health.failing_targets,
    }
