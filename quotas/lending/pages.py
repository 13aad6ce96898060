from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages.common import page
from quotas.access.rules import Viewer
from quotas.common.paging import paginate
from quotas.ledger.state import current_policy
from quotas.lending import queries as lending


@page()
def index(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    balances = lending.balances(viewer)
    context = {
        "settings": current_policy().settings,
        "balances": balances[: lending.MOST_SHOWN],
        "more_teams": len(balances[lending.MOST_SHOWN :]),
        "gangs": lending.stuck_gangs(viewer),
        "page": lending.list_reclaims(viewer, request.GET),
    }
    return render(request, "lending/lending.html", context)


@page()
def reclaim(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    found = lending.find_reclaim(viewer, number)
    return render(request, "lending/reclaim.html", {"item": found, "page": paginate(request.GET, found.victims)})


urlpatterns = [
    path("lending/", index, name="lending"),
    path("lending/<int:number>/", reclaim, name="reclaim"),
]
