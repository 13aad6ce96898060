"""What a lead does for the teams beneath theirs: divide the quota among them, and add one."""

from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import URLPattern, path

from portal.pages import choices
from portal.pages.common import errors_on, page, posted
from portal.pages.edit_form import EditForm
from portal.pages.fields import RowsField
from quotas.access.rules import Viewer
from quotas.ledger import state
from quotas.planner.amounts import ANY
from quotas.policy.document import inline
from quotas.policy.editing import division, objects
from quotas.policy.editing.delegation import KEYS_OF_A_NEW_CHILD, models_to_hand_down
from quotas.policy.editing.forms import TeamForm
from quotas.policy.editing.previews import preview_or_save
from quotas.policy.editing.services import Outcome
from quotas.policy.patches import Key
from quotas.policy.spec import InvalidPolicyError, Problem

_CHILD = "child-"


class DivisionForm(EditForm):
    """A field of quota rows for each child."""

    editable = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: QueryDict | None, children: list[division.Child]) -> None:
        super().__init__(data, {}, label_suffix="")
        quotas, stored = TeamForm.base_fields["quotas"], {}
        assert isinstance(quotas, RowsField)
        for child in children:
            name, lock = _CHILD + child.name, child.managed_by and f"Managed by {child.managed_by}. Change it there."
            self.fields[name] = RowsField(
                *quotas.columns, label=child.name, required=False, disabled=bool(lock), help_text=lock or ""
            )
            stored[name] = quotas.rows_of([row.as_document() for row in child.quotas])
            # A child that was locked or not there when the page was opened is not sent, and must not read as emptied.
            if data is not None and name not in data.get("editable", "").split() and f"{name}.model" not in data:
                for column in quotas.columns:
                    cells = [row.get(column.key, "") for row in stored[name]]
                    self.data.setlist(f"{name}.{column.key}", cells)  # type: ignore[attr-defined]
        self.open_on(stored)
        editable = " ".join(name for name in stored if not self.fields[name].disabled)
        (self.data if self.is_bound else self.initial)["editable"] = editable  # type: ignore[index]

    def children(self) -> list[dict[str, Any]]:
        """A row with only numbers is for any model."""
        return [
            {"name": name.removeprefix(_CHILD), "quotas": [{"model": ANY} | row for row in rows]}
            for name, rows in self.edits().items()
        ]

    def spoken(self, name: str) -> str:
        return inline(self.stored[name] or None)

    def show(self, problems: list[Problem]) -> None:
        for problem in problems:
            match problem.path:
                case ("teams", str(child), "quotas", *steps) if _CHILD + child in self.fields:
                    place = ", ".join(f"item {step + 1}" if isinstance(step, int) else step for step in steps)
                    self.add_error(_CHILD + child, f"{place}: {problem.cause}" if place else problem.cause)
                case _:
                    self.add_error(None, str(problem))


class ChildForm(TeamForm):
    def __init__(self, data: QueryDict | None, parent: str) -> None:
        super().__init__(data, {}, [], {})
        self.keys = [name for name in self.keys if name in KEYS_OF_A_NEW_CHILD - {"parent"}]
        self.fields = {name: field for name, field in self.fields.items() if name in (*self.keys, "base")}
        self.open_on(self.stored)
        models = models_to_hand_down(state.current_snapshot().policy_index, parent)
        self.initial["quotas"] = [{"model": model} for model in models]
        self.fields["namespaces"].help_text = (
            f"Names that {parent} owns through a pattern, such as {parent}-eval under {parent}-*. "
            "An administrator adds any other."
        )


@page("GET", "POST")
def divide(request: HttpRequest, viewer: Viewer, name: str) -> HttpResponse:
    division.require_divider(viewer, name)
    found = division.read(viewer, name)
    form = DivisionForm(posted(request), found.children)
    preview: dict[str, object] | None = {}

    def change(*, dry_run: bool = False, allow_evictions: bool = False, reason: str = "") -> Outcome:
        return division.divide(viewer, name, children, version=found.version, dry_run=dry_run, reason=reason)[0]

    if form.is_valid():
        children = form.children()
        try:
            with errors_on(form):
                preview = preview_or_save(request, (children, found.version), change)
        except InvalidPolicyError as error:
            form.show(error.problems)
    if preview is None:
        form.after_saving(request)
        return redirect("team", name)
    return _render(request, f"Divide {name} among its children", form, found, preview)


@page("GET", "POST")
def create(request: HttpRequest, viewer: Viewer, name: str) -> HttpResponse:
    division.require_divider(viewer, name)
    form = ChildForm(posted(request), name)
    preview: dict[str, object] | None = {}
    if form.is_valid():
        values = form.edits() | {"parent": name}
        try:
            with errors_on(form):
                preview = preview_or_save(request, values, partial(objects.create_object, viewer, "teams", values))
        except InvalidPolicyError as error:
            form.show(error.problems, Key("teams", values["name"]))
    if preview is None:
        return redirect("team", form.cleaned_data["name"])
    return _render(request, f"New child team of {name}", form, division.read(viewer, name), preview)


def _render(
    request: HttpRequest, heading: str, form: EditForm, found: division.Division, preview: dict[str, object]
) -> HttpResponse:
    context = {"heading": heading, "form": form, "division": found, "models": choices.models_or_any()}
    return render(request, "policy/children.html", context | preview | {"divides": isinstance(form, DivisionForm)})


urlpatterns: list[URLPattern] = [
    path("teams/<str:name>/divide/", divide, name="divide"),
    path("teams/<str:name>/new-child/", create, name="new-child"),
]
