from functools import partial
from typing import Any, cast

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, re_path, reverse

from portal.pages import choices
from portal.pages.common import errors_on, page
from quotas.access import services as access
from quotas.access.models import User
from quotas.access.rules import TEAM_KEYS, Viewer, editable_keys
from quotas.ledger import state
from quotas.policy.editing import objects, previews
from quotas.policy.editing.forms import FORMS, ObjectForm, TeamForm
from quotas.policy.patches import Key
from quotas.policy.spec import SINGLE_SECTIONS, InvalidPolicyError, Team


@page()
def index(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    sections = {section: objects.read_section(viewer, section) for section in ("models", "pools", "resources")}
    singles = {section: objects.read_object(viewer, Key(section)) for section in SINGLE_SECTIONS}
    return render(request, "policy/policy.html", {**singles, **sections})


@page("GET", "POST")
def create(request: HttpRequest, viewer: Viewer, section: str) -> HttpResponse:
    access.require_admin(viewer)
    form = FORMS[section](request.POST or None, {}, choices.teams(viewer), {})
    key = Key(section, request.POST.get("name", "").strip())
    if isinstance(form, TeamForm) and _may_start_observing(viewer):
        form.offer_observing()
    observe = form.is_valid() and form.cleaned_data.get("observe", False)
    return _answer(request, form, key, "", partial(objects.create_object, viewer, section, observe=observe))


@page("GET", "POST")
def edit(request: HttpRequest, viewer: Viewer, section: str, name: str) -> HttpResponse:
    key = Key(section, name)
    objects.require_editor(viewer, state.current_snapshot().policy_index, key)
    stored = objects.read_object(viewer, key)
    form = FORMS[section](request.POST or None, stored.document, choices.teams(viewer), _locked(viewer, stored))
    change = partial(objects.update_object, viewer, key, version=stored.version)
    return _answer(request, form, key, stored.version, change, deletable=viewer.administers and bool(name))


@page("GET", "POST")
def delete(request: HttpRequest, viewer: Viewer, section: str, name: str) -> HttpResponse:
    key = Key(section, name)
    stored = objects.read_object(viewer, key)
    context: dict[str, Any] = {"key": key, "version": stored.version, "back": _home(key)}
    delete_it = partial(objects.delete_object, viewer, key)
    try:
        outcome = delete_it(version=stored.version, dry_run=True)
        listed = previews.digest_of(outcome.effects.victims)
        context |= previews.context_of(request, outcome) | {"listed": listed}
        if request.method == "POST":
            context["outdated"] = request.POST.get(previews.LISTED_FIELD, listed) != listed
            context["unconfirmed"] = previews.lacks_confirmation(request, outcome)
            if not context["outdated"] and not context["unconfirmed"]:
                done = delete_it(version=request.POST.get("version", ""), reason=request.POST.get("reason", ""))
                messages.success(request, f"Deleted the {key}.{previews.what_follows(done)}")
                return redirect("teams" if section == "teams" else "policy")
    except InvalidPolicyError as error:
        context["problems"] = error.problems
    return render(request, "policy/delete.html", context)


def _answer(
    request: HttpRequest, form: ObjectForm, key: Key, version: str, change: Any, *, deletable: bool = False
) -> HttpResponse:
    preview: dict[str, object] | None = {}
    if form.is_valid():
        edits = form.edits()
        subject = (edits, version, form.cleaned_data.get("observe"))
        try:
            with errors_on(form):
                preview = previews.preview_or_save(request, subject, partial(change, edits))
        except InvalidPolicyError as error:
            form.show(error.problems, key)
    if preview is None:
        form.remember_save(request)
        is_hidden = key.section == "teams" and not access.viewer_of(cast(User, request.user)).sees(key.name)
        return redirect(_home(Key(key.section) if is_hidden else key))  # a lead may have just left the team
    context = {
        "form": form,
        "key": key,
        "heading": f"Edit {key}" if version else f"New {key.section.removesuffix('s')}",
        "deletable": deletable,
        "back": _home(key if version else Key(key.section)),
        "models": choices.models_or_any(),
    }
    return render(request, "policy/edit.html", context | preview)


def _may_start_observing(viewer: Viewer) -> bool:
    policy = state.current_policy()
    is_first = not policy.teams and policy.settings.mode == "enforce"
    return is_first and "mode" not in objects.read_object(viewer, Key("settings")).managed


def _locked(viewer: Viewer, stored: objects.Stored) -> dict[str, str]:
    denied = TEAM_KEYS - editable_keys(viewer, stored.item) if isinstance(stored.item, Team) else frozenset()
    locked = dict.fromkeys(denied, "An administrator sets this.")
    if "quotas" in denied:
        locked["quotas"] = "A lead of the parent team, or an administrator, sets these."
    return (
        locked
        | {name: f"Managed by {source}. Change it there." for name, source in stored.managed.items()}
        | {"name": ""}
    )


def _home(key: Key) -> str:
    if key.section != "teams":
        return reverse("policy")
    return reverse("team", args=[key.name]) if key.name else reverse("teams")


_SECTION = "(?P<section>teams|models|pools|resources)"


urlpatterns = [
    path("policy/", index, name="policy"),
    *(path(f"policy/{one}/", edit, {"section": one, "name": ""}, name=f"edit-{one}") for one in SINGLE_SECTIONS),
    re_path(rf"^policy/new/{_SECTION}/$", create, name="create"),
    re_path(rf"^policy/edit/{_SECTION}/(?P<name>.+)/$", edit, name="edit"),
    re_path(rf"^policy/delete/{_SECTION}/(?P<name>.+)/$", delete, name="delete"),
]
