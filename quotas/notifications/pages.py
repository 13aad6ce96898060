from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from portal.pages import choices
from portal.pages.common import errors_on, page, posted
from portal.pages.edit_form import EditForm, Values
from portal.pages.fields import SecretField
from quotas.access import services as access
from quotas.access.rules import Viewer
from quotas.notifications import queries as notifications
from quotas.notifications import services as destinations
from quotas.notifications.forms import KindsField
from quotas.notifications.models import DeliveryState
from quotas.notifications.rules import KINDS, TEST


class DestinationForm(EditForm):
    name = forms.CharField(max_length=destinations.MAX_NAME, help_text="Such as Vision's Slack channel.")
    address = SecretField(
        max_length=destinations.MAX_ADDRESS,
        help_text="An Apprise URL or an email address. It is kept secret, and not shown again.",
    )
    team = forms.ChoiceField(widget=choices.Select, required=False, help_text="A team includes those beneath it.")
    kinds = KindsField(label="Send")

    def values(self) -> Values:
        """For a new destination."""
        return _as_stored({name: self.cleaned_data[name] for name in ("name", "address", "team", "kinds")})

    def edits(self) -> Values:
        return _as_stored(super().edits())


def _as_stored(values: Values) -> Values:
    """With every kind ticked it also gets those of later releases."""
    return values | {"kinds": []} if set(values.get("kinds", ())) == KINDS.keys() else values


@page()
def index(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    listed = notifications.list_destinations(viewer, request.GET)
    context = {"page": listed, "mail_from": settings.EMAIL_HOST and settings.DEFAULT_FROM_EMAIL}
    return render(request, "notifications/notifications.html", context)


@page()
def deliveries(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    context = {
        "page": notifications.list_deliveries(viewer, request.GET),
        "states": DeliveryState.choices,
        "kinds": [*KINDS.items(), (TEST, "Tests")],
    }
    return render(request, "notifications/deliveries.html", context)


@page("GET", "POST")
def create(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_admin(viewer)
    form = _form(request, viewer)
    form.initial = {"kinds": list(KINDS)}
    if form.is_valid():
        with errors_on(form):
            made = destinations.create(viewer, **form.values())
            messages.success(request, f"{made.name} is added. Send it a test.")
            return redirect("notifications")
    return render(request, "notifications/destination.html", {"form": form})


@page("GET", "POST")
def edit(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    access.require_admin(viewer)
    view = notifications.destination_view(viewer, number)
    address = destinations.find(viewer, number).address
    form = _form(
        request, viewer, name=view.name, address=address, team=view.team or "", kinds=view.kinds or list(KINDS)
    )
    form.fields["address"].required = False
    form.fields["address"].help_text = f"Leave empty to keep the present one ({view.service})."
    if form.is_valid():
        with errors_on(form):
            saved = destinations.update(viewer, number, **form.edits())
            messages.success(request, f"{saved.name} is saved.")
            form.after_saving(request)
            return redirect("notifications")
    return render(request, "notifications/destination.html", {"form": form, "destination": view})


@page("GET", "POST")
def delete(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    access.require_admin(viewer)
    if request.method != "POST":
        context = {"destination": notifications.destination_view(viewer, number)}
        return render(request, "notifications/destination_delete.html", context)
    messages.success(request, f"{destinations.delete(viewer, number).name} is deleted.")
    return redirect("notifications")


@page("POST")
def send_test(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    destinations.send_test(viewer, number)
    messages.success(request, "A test is queued. The worker sends it in a few seconds, and the outcome shows here.")
    return redirect("notifications")


def _form(request: HttpRequest, viewer: Viewer, **stored: object) -> DestinationForm:
    form = DestinationForm(posted(request), stored)
    choices.offer(form, team=[("", "All teams"), *choices.teams(viewer)])
    return form


urlpatterns = [
    path("notifications/", index, name="notifications"),
    path("notifications/deliveries/", deliveries, name="deliveries"),
    path("notifications/new/", create, name="destination-new"),
    path("notifications/<int:number>/edit/", edit, name="destination-edit"),
    path("notifications/<int:number>/delete/", delete, name="destination-delete"),
    path("notifications/<int:number>/test/", send_test, name="destination-test"),
]
