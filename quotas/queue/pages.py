from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages import choices
from portal.pages.common import page
from quotas.access.filters import NO_TEAM
from quotas.access.rules import Viewer
from quotas.planner.turns import Purpose
from quotas.queue.chart import timeline
from quotas.queue.jobs import STATES
from quotas.queue.queries import read_queue, view_of

MOST_RESERVATIONS = 20
PURPOSES: dict[str, str] = {
    Purpose.TURN: "It is its turn, and the scheduler is being asked to try it.",
    Purpose.PROMISED: "It has been given its nodes, and the scheduler has yet to bind it.",
    Purpose.KEPT: "It has waited long, or is a gang that is about to be tried, so what is free is kept for it.",
    Purpose.PREEMPTION: "The scheduler is preempting pods for it.",
    Purpose.RECLAIM: "Pods are being evicted for it.",
    Purpose.REPLACEMENT: "One of its pods has ended, and its gang awaits the replacement.",
}


@page()
def queue(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    found = read_queue(viewer, request.GET)
    reserving = [view_of(viewer, job) for job in found.reservations[:MOST_RESERVATIONS]]
    context = {
        "page": found.page,
        "now": found.now,
        "totals": found.totals,
        "reservations": [(job, PURPOSES.get(job.reserved.purpose, "")) for job in reserving if job.reserved],
        "more_reservations": len(found.reservations) - len(reserving),
        "timeline": timeline(viewer, found),
        "teams": choices.teams(viewer) + ([(NO_TEAM, "No team")] if viewer.sees_all else []),
        "states": [(name, name.capitalize()) for name in STATES],
        "whose": [("true", "Mine")],
    }
    return render(request, "queue/queue.html", context)


urlpatterns = [path("queue/", queue, name="queue")]
