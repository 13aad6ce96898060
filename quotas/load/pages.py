from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages.common import page
from quotas.access.rules import Viewer
from quotas.load.queries import list_load

SHOWN = [("overloaded", "Over a limit"), ("unknown", "Without data")]
ORDERS = [("-score", "Best score first"), ("score", "Worst score first")]


@page()
def load(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    context = {"page": list_load(viewer, request.GET), "shown": SHOWN, "orders": ORDERS}
    return render(request, "load/load.html", context)


urlpatterns = [path("nodes/load/", load, name="load")]
