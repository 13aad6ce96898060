"""What a change to the policy did, or would do."""

from typing import Any, Literal

from pydantic import Field

from portal.api.shapes import Gpus, Input, Shape, TextOrNull, described
from quotas.policy.editing import services as policy


class DryRun(Input):
    dry_run: bool = Field(False, description="Report the changes, warnings and effects, and save nothing.")


class EditOptions(DryRun):
    allow_evictions: bool = Field(False, description="Confirm new NoExecute taints.")


class Change(Shape):
    action: Literal["create", "update", "delete"]
    section: str
    name: str = described("Empty for a section that holds one object.")
    before: dict[str, Any] | None = described("As in the document, with defaults left out.")
    after: dict[str, Any] | None


class Excess(Shape):
    team: str
    model: str
    used: Gpus
    limit: Gpus


class StartingPod(Shape):
    team: TextOrNull
    namespace: str
    name: str


class NamespaceMove(Shape):
    namespace: str
    before: TextOrNull = described("A team, or null for none.")
    after: TextOrNull


class TaintChange(Shape):
    taint: str
    added: bool
    evicts: bool
    nodes: list[str]
    locked_out: list[str] = described("DaemonSets, as NAMESPACE/NAME.")
    advice: list[str] = described("What to change in an autoscaler or a GPU vendor's operator.")


class Effects(Shape):
    over: list[Excess] = described("Teams that go over a limit. Their new pods wait; none is evicted.")
    starting: list[StartingPod] = described("Waiting pods that get quota.")
    moves: list[NamespaceMove]
    taints: list[TaintChange]


class Dependent(Shape):
    section: str = described("Of the deleted object.")
    name: str = described("Of the deleted object.")
    kind: str = described("Such as member, quota, budget, destination, token, grant, request, price or taint.")
    id: int | None = described("Of a destination, a token or a request. A grant has that of its request.")
    text: str = described("What it is and what becomes of it, for people.")


class Outcome(Shape):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]
    effects: Effects
    dependents: list[Dependent] = described("All that goes with the objects that are deleted.")


def report(outcome: policy.Outcome, *, dry_run: bool) -> dict[str, Any]:
    changes = [{"action": change.action, **change.key._asdict(), **vars(change)} for change in outcome.changes]
    gone = [
        {**item.owner._asdict(), "kind": item.kind, "id": item.row, "text": item.text} for item in outcome.dependents
    ]
    return Outcome.dump(vars(outcome) | {"dry_run": dry_run, "changes": changes, "dependents": gone})
