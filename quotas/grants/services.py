"""Requests for more GPUs for a period, and the grants that come of them."""

from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q, QuerySet
from django.http import Http404

from quotas.access import services as access
from quotas.access.models import PortalRole, User
from quotas.access.rules import Role, Viewer, may_decide
from quotas.accounts import services as people
from quotas.audit import services as audit
from quotas.audit.models import AuditEntry
from quotas.common.errors import ConflictError
from quotas.grants import rules as grant_periods
from quotas.grants.models import Grant, Period, QuotaRequest, Status
from quotas.grants.rules import DatedGrant
from quotas.ledger import grants, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.transactions import LedgerTransaction
from quotas.notifications.outbox import extra_gpus, moment, notify_of_request
from quotas.planner.amounts import ANY, GPU, MAX_GPUS
from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Problem, suggestion

HORIZON = timedelta(days=366)
MAX_TEXT = 1000
MAX_PENDING = 100  # for one team
ENDS_TOO_EARLY = "The end must be in the future, and after the start."

Shares = list[tuple[Grant, datetime]]
"""Grants that a lead approved out of the parent's GPUs, each with its new end."""


@dataclass(frozen=True)
class Terms:
    model: str
    amount: int
    since: datetime | None  # None: at once
    until: datetime


def find_request(viewer: Viewer, number: int) -> QuotaRequest:
    request = access.visible(viewer, QuotaRequest.objects.select_related("grant")).filter(id=number).first()
    if request is None:
        raise Http404("There is no such request, or you are not in its team.")
    return request


def ask(viewer: Viewer, team: str, terms: Terms, reason: str) -> QuotaRequest:
    with lock_ledger() as txn:
        access.visible_team(viewer, txn.snapshot.policy_index, team)
        access.require(viewer.acts_as(Role.MEMBER, team), "a member of the team")
        request = QuotaRequest(team=team, requester=viewer.login, created_at=txn.now, reason=reason.strip())
        request.token = _team_token(viewer)
        _set_terms(txn, request, terms)
        if not 0 < len(request.reason) <= MAX_TEXT:
            raise ValidationError({"reason": f"Give a reason of at most {MAX_TEXT:,} characters."})
        if QuotaRequest.objects.open_at(txn.now).filter(team=team).count() >= MAX_PENDING:
            raise ConflictError(f"{team} has {MAX_PENDING} open requests. Withdraw one first.")
        request.save()
        _note(txn, viewer, "ask", request, None, grants.terms_of(request) | {"reason": request.reason})
        _tell_deciders(request)
        return request


def approve(
    viewer: Viewer, number: int, terms: Terms | None = None, note: str = "", raise_parents: Collection[str] = ()
) -> QuotaRequest:
    """On the terms that were asked for, unless others are given. Each of `raise_parents` gets the same grant."""
    with lock_ledger() as txn:
        request, policy_index = _to_decide(txn, viewer, number), txn.snapshot.policy_index
        grant = Grant(team=request.team, within_parent=not viewer.administers)
        _set_terms(txn, grant, terms or Terms(request.model, request.amount, request.since, request.until))
        _check_parents(viewer, policy_index, request, grant.model, raise_parents)
        chain = policy_index.chain(request.team)
        parents = [name for name in chain if name in raise_parents]
        if not viewer.administers and (
            cause := _beyond_a_lead(policy_index, _dated(grant), parents, grants_of(chain, txn.now))
        ):
            raise PermissionDenied(f"Only an administrator may approve this: {cause}.")
        _grant(txn, viewer, request, grant, note)
        _tell(viewer, "approved", request, grant, request.note)
        for parent in parents:
            _raise_parent(txn, viewer, parent, request, grant)
        grants.refresh(txn)
    return find_request(viewer, number)


def decline(viewer: Viewer, number: int, note: str = "") -> QuotaRequest:
    with lock_ledger() as txn:
        request = _to_decide(txn, viewer, number)
        _close(txn, viewer, request, Status.DECLINED, note)
        _note(txn, viewer, "decline", request, grants.terms_of(request), _noted(request) or None)
        _tell(viewer, "declined", request, request, request.note)
        return request


def withdraw(viewer: Viewer, number: int) -> QuotaRequest:
    """Take back an open request, or end its grant early."""
    with lock_ledger() as txn:
        request = _to_withdraw(viewer, number)
        (_end if request.phase_at(txn.now) in ("scheduled", "active") else _take_back)(txn, viewer, request)
    return find_request(viewer, number)


def withdraw_pending(viewer: Viewer, number: int) -> None:
    """Never ends a grant, which whoever withdraws may not know of."""
    with lock_ledger() as txn:
        _take_back(txn, viewer, _to_withdraw(viewer, number))


def end_grant(viewer: Viewer, number: int) -> Shares:
    """Returns what ended with it."""
    with lock_ledger() as txn:
        return _end(txn, viewer, _to_end(viewer, number, txn.now))


def end_shares_of_moved(
    txn: LedgerTransaction, policy_index: PolicyIndex, moved: Collection[str], actor: audit.Actor
) -> None:
    """What a lead approved out of one parent's GPUs goes on only while it fits within the new parent's."""
    rows = Grant.objects.filter(until__gt=txn.now).select_related("request").in_bulk()
    ends = grant_periods.shares_ending_on_move(policy_index, moved, _with_approvers(rows.values()), txn.now)
    for number, until in ends.items():
        share = rows[number]
        team = next(name for name in policy_index.chain(share.team) if name in moved)
        cause = f"It came out of GPUs that {team} had from its former parent"
        _shorten(txn, actor, share, until, cause, f"{cause}.", f"by a move at {txn.now.isoformat()}")
    if ends:
        grants.refresh(txn)


def faults_of_raising(old: PolicyIndex, new: PolicyIndex, teams: Collection[str], now: datetime) -> Iterator[Problem]:
    """For teams whose quotas a lead has changed."""
    family = {name for team in teams for name in new.chain(team)}
    dated = grants_of(family, now)
    for team in teams:
        if team in old.teams:
            yield from grant_periods.faults_of_raising(old, new, team, dated, now)


def preview_end(viewer: Viewer, number: int) -> tuple[QuotaRequest, Shares]:
    """The request, and the grants that would end with its own, each with its new end."""
    request = _to_end(viewer, number, now := state.now())
    return request, _shares_of(state.current_snapshot().policy_index, request.grant, now)


def ended_by(request: QuotaRequest) -> str:
    """Who ended its grant early or deleted its team, for as long as the audit log says."""
    if request.status != Status.APPROVED:
        return ""
    early = Q(section="requests", name=str(request.id), action="end early")
    with_team = Q(section="teams", name=request.team, action="delete", at=request.grant.until)
    entry = AuditEntry.objects.filter(early | with_team, team=request.team).order_by("id").last()
    return entry.actor if entry else ""


def may_withdraw(viewer: Viewer, request: QuotaRequest) -> bool:
    own = (request.requester, request.token) == (viewer.login, _team_token(viewer))
    return viewer.acts_as(Role.MEMBER if own else Role.LEAD, request.team)


def dated_from(now: datetime, period: Period) -> DatedGrant:
    return replace(_dated(period), since=max(period.since, now))


def grants_of(teams: Collection[str], now: datetime) -> list[DatedGrant]:
    """Those that have not ended."""
    return list(map(_dated, Grant.objects.filter(team__in=teams, until__gt=now).order_by("since")))


def parents_to_offer(viewer: Viewer, policy_index: PolicyIndex, request: QuotaRequest) -> list[str]:
    """The ancestors that have a quota, and whose requests the viewer decides."""
    above = policy_index.chain(request.team)[1:]
    return [n for n in above if policy_index.limits[n] and may_decide(viewer, policy_index, n, request.requester)]


def to_approve(viewer: Viewer, rows: QuerySet[QuotaRequest]) -> list[QuotaRequest]:
    """Those that the viewer may approve as they were asked for."""
    ledger = state.read_ledger()
    policy_index, pending = state.snapshot_at(ledger).policy_index, rows & QuotaRequest.objects.open_at(ledger.now)
    theirs = [row for row in pending if may_decide(viewer, policy_index, row.team, row.requester)]
    left = left_to_administrators(viewer, policy_index, theirs, ledger.now)
    return [row for row in theirs if row.id not in left]


def left_to_administrators(
    viewer: Viewer, policy_index: PolicyIndex, requests: Collection[QuotaRequest], now: datetime
) -> dict[int, str]:
    """Of open requests that the viewer decides, those that `approve` would refuse as asked, with the cause."""
    if viewer.administers or not requests:
        return {}
    family = {name for request in requests for name in policy_index.chain(request.team)}
    others, causes = grants_of(family, now), {}
    for request in requests:
        grant, parents = dated_from(now, request), parents_to_offer(viewer, policy_index, request)
        parents = [name for name in parents if policy_index.can_take_grant(name, grant.model)]
        answers = [_beyond_a_lead(policy_index, grant, parents[:count], others) for count in range(len(parents) + 1)]
        if all(answers):
            causes[request.id] = str(answers[0])
    return causes


def _dated(period: Period) -> DatedGrant:
    return DatedGrant(period.team, period.model, period.amount, period.since, period.until)


def _beyond_a_lead(
    policy_index: PolicyIndex, grant: DatedGrant, parents: Collection[str], others: Collection[DatedGrant]
) -> str | None:
    """With the same grant for each of `parents`."""
    together = [grant, *(replace(grant, team=name) for name in parents)]
    for one in together:
        rest = [*others, *(other for other in together if other is not one)]
        for since, cause in grant_periods.beyond_parent(policy_index, one, rest):
            return cause if since == grant.since else f"from {moment(since)}, {cause}"
    return None


def _check_parents(
    viewer: Viewer, policy_index: PolicyIndex, request: QuotaRequest, model: str, parents: Collection[str]
) -> None:
    for name in parents:
        if name not in policy_index.chain(request.team)[1:]:
            raise ValidationError({"raise_parents": f"{name[:80]!r} is not a team above {request.team}."})
        if not policy_index.can_take_grant(name, model):
            raise ValidationError({"raise_parents": f"{name} has no quota row that this could be added to."})
        access.require(
            name in parents_to_offer(viewer, policy_index, request), f"an administrator, or a lead above {name},"
        )


def _grant(txn: LedgerTransaction, viewer: Viewer, request: QuotaRequest, grant: Grant, note: str) -> None:
    _close(txn, viewer, request, Status.APPROVED, note)
    grant.team, grant.request = request.team, request
    grant.save()
    _note(txn, viewer, "approve", request, grants.terms_of(request), grants.terms_of(grant) | _noted(request))


def _raise_parent(txn: LedgerTransaction, viewer: Viewer, parent: str, request: QuotaRequest, grant: Grant) -> None:
    """As a request of the parent's own, so that it is listed and ended like any other."""
    terms = {"model": grant.model, "amount": grant.amount, "since": grant.since, "until": grant.until}
    reason = f"For request {request.id} of {request.team}: {request.reason}"[:MAX_TEXT]
    above = QuotaRequest(team=parent, requester=request.requester, token=request.token, reason=reason, **terms)
    above.created_at = txn.now
    _grant(txn, viewer, above, Grant(within_parent=grant.within_parent, **terms), "")
    _tell(viewer, "approved", above, grant, origin=f"It goes with request {request.id} of {request.team}.")


def _shares_of(policy_index: PolicyIndex, grant: Grant, now: datetime) -> Shares:
    rows = Grant.objects.filter(team__in=policy_index.subtree(grant.team), until__gt=now).exclude(id=grant.id)
    others = rows.select_related("request").in_bulk()
    ends = grant_periods.shares_ending_with(policy_index, _dated(grant), _with_approvers(others.values()), now)
    return [(others[number], until) for number, until in ends.items()]


def _with_approvers(rows: Collection[Grant]) -> list[DatedGrant]:
    return [replace(_dated(row), id=row.id, within_parent=_is_a_leads(row)) for row in rows]


def _is_a_leads(grant: Grant) -> bool:
    return not _is_admin(grant.request.decider) if grant.within_parent is None else grant.within_parent


def _is_admin(login: str) -> bool:
    user = User.objects.filter(username=login).first()
    return user is not None and people.standing_of(user).role == PortalRole.ADMIN


def _team_token(viewer: Viewer) -> str:
    return f"token {viewer.token} of team {viewer.token_team}" if viewer.token_team else ""


def _name_of(viewer: Viewer) -> str:
    """A team's token is not its maker."""
    return _team_token(viewer) or viewer.login


def _to_withdraw(viewer: Viewer, number: int) -> QuotaRequest:
    request = find_request(viewer, number)
    access.require(may_withdraw(viewer, request), "the requester, a lead or an administrator")
    return request


def _to_end(viewer: Viewer, number: int, now: datetime) -> QuotaRequest:
    request = _to_withdraw(viewer, number)
    if (phase := request.phase_at(now)) not in ("scheduled", "active"):
        raise ConflictError(f"There is no grant to end: the request is {phase}.")
    return request


def _take_back(txn: LedgerTransaction, viewer: Viewer, request: QuotaRequest) -> None:
    _close(txn, viewer, request, Status.WITHDRAWN, "")
    _note(txn, viewer, "withdraw", request, grants.terms_of(request), None)
    _tell(viewer, "withdrew", request, request)


def _end(txn: LedgerTransaction, viewer: Viewer, request: QuotaRequest) -> Shares:
    _note(txn, viewer, "end early", request, grants.terms_of(request.grant), None)
    _tell(viewer, "ended", request, request.grant)
    shares = _shares_of(txn.snapshot.policy_index, request.grant, txn.now)
    cause = f"It came out of {request.team}'s grant of request {request.id}"
    news = f"{cause}, which {_name_of(viewer)} ended."
    for share, until in shares:
        _shorten(txn, audit.actor_of(viewer), share, until, cause, news, f"with {request.id}")
    grants.end_now(txn, Grant.objects.filter(request=request))
    return shares


def _shorten(
    txn: LedgerTransaction, actor: audit.Actor, share: Grant, until: datetime, cause: str, news: str, event: str
) -> None:
    before = grants.terms_of(share)
    share.since, share.until = min(share.since, until), until
    share.save(update_fields=["since", "until"])
    after = grants.terms_of(share) | {"cause": cause}
    audit.note(actor, "end early", "requests", str(share.request_id), txn.now, before, after, team=share.team)
    subject = f"{share.team}'s grant of {extra_gpus(share)} ends at {moment(until)}"
    body = f"{news} Running pods go on, and new ones wait."
    notify_of_request("decision", f"{share.request_id} ended {event}", share.request, subject, body)


def _to_decide(txn: LedgerTransaction, viewer: Viewer, number: int) -> QuotaRequest:
    request = find_request(viewer, number)
    allowed = may_decide(viewer, txn.snapshot.policy_index, request.team, request.requester)
    access.require(allowed, "an administrator, or a lead of the parent team who is not the requester,")
    _require_open(txn, request)
    return request


def _require_open(txn: LedgerTransaction, request: QuotaRequest) -> None:
    if (phase := request.phase_at(txn.now)) != "pending":
        raise ConflictError(f"The request is no longer open: it is {phase}.")


def _close(txn: LedgerTransaction, viewer: Viewer, request: QuotaRequest, status: Status, note: str) -> None:
    _require_open(txn, request)
    if len(note) > MAX_TEXT or "\0" in note:
        raise ValidationError({"note": f"A note is text of at most {MAX_TEXT:,} characters."})
    request.status, request.decider, request.decided_at, request.note = status, _name_of(viewer), txn.now, note.strip()
    request.save()


def _set_terms(txn: LedgerTransaction, period: Period, terms: Terms) -> None:
    period.model, period.amount = terms.model, terms.amount
    period.since, period.until = max(terms.since or txn.now, txn.now), terms.until
    faults = {}
    if cause := _fault_of_model(txn.snapshot, period.team, period.model):
        faults["model"] = cause
    if not 0 < period.amount <= MAX_GPUS * GPU:
        faults["gpus"] = f"Give a number above 0 and at most {MAX_GPUS:,}."
    if period.since - txn.now > HORIZON:
        faults["since"] = f"The start is at most {HORIZON.days} days ahead."
    elif period.until <= period.since:
        faults["until"] = ENDS_TOO_EARLY
    elif period.until - period.since > HORIZON:
        faults["until"] = f"A grant lasts at most {HORIZON.days} days."
    if faults:
        raise ValidationError(faults)


def _fault_of_model(snapshot: Snapshot, team: str, model: str) -> str | None:
    known = sorted({ANY, *snapshot.models(), *snapshot.policy_index.limits.get(team, ())})
    if model not in known:
        return f"There is no model {model[:80]!r}{suggestion(model, known) or '.'}"
    if snapshot.policy_index.can_take_grant(team, model):
        return None
    if model == ANY:
        return f"{team} has no quota for all models together. Name one model."
    return f"{team} only groups other teams and has no quota of its own. Ask for one of those teams."


def _tell_deciders(request: QuotaRequest) -> None:
    about = copy(request)
    if request.token and _is_admin(request.requester):
        about.requester = ""  # a requester is not told, but this one did not ask and may decide
    subject = f"{request.asker} asks for {extra_gpus(request)} for {request.team}"
    notify_of_request("request", str(request.id), about, subject, f"{_dates(request)}\n\nReason: {request.reason}")


def _tell(viewer: Viewer, verb: str, request: QuotaRequest, terms: Period, note: str = "", origin: str = "") -> None:
    origin = origin or f"{request.asker} asked for it."
    subject = f"{_name_of(viewer)} {verb} {extra_gpus(terms)} for {request.team}"
    body = f"{origin} {_dates(terms)}" + (f"\n\nNote: {note}" if note else "")
    notify_of_request("decision", f"{request.id} {verb}", request, subject, body)


def _dates(period: Period) -> str:
    return f"The period is from {moment(period.since)} until {moment(period.until)}."


def _noted(request: QuotaRequest) -> dict[str, object]:
    return {"note": request.note} if request.note else {}


def _note(
    txn: LedgerTransaction,
    viewer: Viewer,
    action: str,
    request: QuotaRequest,
    before: dict[str, object] | None,
    after: dict[str, object] | None,
) -> None:
    audit.note(audit.actor_of(viewer), action, "requests", str(request.id), txn.now, before, after, team=request.team)
