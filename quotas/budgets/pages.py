from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from portal.pages.common import page
from quotas.access.rules import Viewer
from quotas.budgets import queries as budgets


@page()
def budget_list(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return render(request, "budgets/budgets.html", {"page": budgets.list_budgets(viewer, request.GET)})


urlpatterns = [
    path("budgets/", budget_list, name="budgets"),
]
