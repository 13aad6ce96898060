"""ResourceClaims. Each is paid for once, by one of the pods that use it, as a part of that pod's requests."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from quotas.ledger import queueing, transitions
from quotas.ledger.models.workloads import Claim, Ledger, State, Workload
from quotas.ledger.transactions import Book
from quotas.planner import devices
from quotas.planner.amounts import ANY, widest
from quotas.planner.demand import Pod, Requests
from quotas.planner.refusals import Code
from quotas.planner.snapshot import Layout

_FACTS = ["seen", "asks", "devices"]
_PAYING = (State.RUNNING, State.HELD)


def with_gpu_claims(ledger: Ledger, layout: Layout, pods: list[Pod]) -> list[Pod]:
    """Drops the claims of each pod whose claims are all known to be for other devices."""
    pods = [_with_fewer_claims(layout, pod) if len(pod.claims) > devices.MAX_CLAIMS else pod for pod in pods]
    keys = [f"{pod.namespace}/{name}" for pod in pods for name in pod.claims]
    if not keys:
        return pods
    others = {key for key, claim in Claim.objects.in_bulk(keys).items() if _is_other(layout, claim)}
    return [
        replace(pod, claims=())
        if ledger.ignores_claims or all(f"{pod.namespace}/{n}" in others for n in pod.claims)
        else pod
        for pod in pods
    ]


def _with_fewer_claims(layout: Layout, pod: Pod) -> Pod:
    """A stored pod can name 100,000 claims, which need not exist, and each that is followed takes a row.

    All that hold GPUs are kept, so the pod pays for what it has. Those that ask for GPUs, and then those not seen yet,
    fill the rest. Each event of the pod, such as its binding, chooses again.
    """
    prefix, named = f"{pod.namespace}/", set(pod.claims)
    stored = Claim.objects.filter(key__startswith=prefix, seen=True).values_list("key", "asks", "devices")
    seen = {name: facts for key, *facts in stored if (name := key.removeprefix(prefix)) in named}
    holding = [name for name, (_, held) in seen.items() if held]
    asking = (n for n, (asks, held) in seen.items() if not held and devices.asked(asks, layout.device_classes) != {})
    others = [*sorted(asking), *sorted(named - seen.keys())][: max(0, devices.MAX_CLAIMS - len(holding))]
    return replace(pod, claims=tuple(sorted([*holding, *others])))


def are_known(layout: Layout, workload: Workload) -> bool:
    claims = Claim.objects.in_bulk(workload.claim_keys) if workload.claims else {}
    return all(key in claims and _asked(layout, claims[key]) is not None for key in workload.claim_keys)


def join(book: Book, pairs: Sequence[tuple[Pod, Workload]]) -> None:
    """Note that these pods use their claims. The caller puts the workloads."""
    joining = [(pod, w) for pod, w in pairs if w.state != State.ENDED and not set(pod.claims) <= set(w.claims)]
    if not joining:
        return
    for pod, workload in joining:
        workload.claims = sorted({*workload.claims, *pod.claims})
    claims = _load({key for _, workload in joining for key in workload.claim_keys})
    for pod, workload in joining:
        for claim in map(claims.__getitem__, workload.claim_keys):
            claim.users = sorted({*claim.users, workload.uid})
            claim.payer = claim.payer or (workload.uid if pod.node else "")
        _set_requests(book.layout, workload, claims, bound=bool(pod.node))
    book.unsettled_claims.update(claims)
    _save(claims.values(), ["users", "payer"])


def record(book: Book, present: Iterable[Claim], gone: Collection[str] = ()) -> None:
    latest = {claim.key: claim for claim in present}
    stored = Claim.objects.in_bulk([*latest, *gone])
    latest |= {key: Claim(key=key) for key in gone if key in stored}
    changed = [
        claim
        for key, claim in latest.items()
        if key not in stored
        or any(getattr(claim, name) != getattr(stored[key], name) for name in _FACTS)
        or (claim.allocated == {}) != (stored[key].allocated == {})
    ]
    _save(changed, [*_FACTS, "allocated"])
    book.unsettled_claims.update(claim.key for claim in changed)


def missing_from_list(listed: Collection[str]) -> list[str]:
    return [key for key in Claim.objects.filter(seen=True).values_list("key", flat=True) if key not in listed]


def follow_layout(book: Book, old: Layout) -> None:
    if old.device_classes != book.layout.device_classes or old.devices.keys() != book.layout.devices.keys():
        book.unsettled_claims.update(Claim.objects.filter(allocated__isnull=True).values_list("key", flat=True))


def settle(book: Book) -> None:
    """Choose each claim's payer, and bring its users' requests and charges up to date."""
    while book.unsettled_claims:
        keys, book.unsettled_claims = book.unsettled_claims, set()
        claims = _load(keys)
        users = {user.uid: user for user in book.by_uid(uid for claim in claims.values() for uid in claim.users)}
        for claim in claims.values():
            _price(book.layout, claim)
            _choose_payer(book, claim, users)
        _save((claim for claim in claims.values() if claim.seen or claim.users), ["allocated", "users", "payer"])
        Claim.objects.filter(
            key__in=[key for key, claim in claims.items() if not claim.seen and not claim.users]
        ).delete()
        live = [user for user in users.values() if user.state != State.ENDED]
        claims |= _load({key for user in live for key in user.claim_keys} - keys)
        for user in live:
            _bring_up_to_date(book, user, claims)
        queueing.widen_options(
            book, Workload.objects.in_line().filter(uid__in=[user.uid for user in live]), book.layout.nodes
        )


def _price(layout: Layout, claim: Claim) -> None:
    if claim.devices and claim.allocated is None and all(key in layout.devices for key in claim.devices):
        claim.allocated = devices.allocated(layout.devices[key] for key in claim.devices)


def _choose_payer(book: Book, claim: Claim, users: Mapping[str, Workload]) -> None:
    claim.users = [uid for uid in claim.users if uid in users and users[uid].state != State.ENDED]
    able = (users[uid] for uid in claim.users if users[uid].state in _PAYING)
    payer = min(able, key=lambda user: (_PAYING.index(State(user.state)), user.uid != claim.payer), default=None)
    if payer and payer.state == State.HELD and claim.payer not in ("", payer.uid):
        # It may have been admitted while another paid, so the quota passes to it and is never free in between.
        asked = _asked(book.layout, claim) or {}
        cost = widest(node_class.demand(asked) or {} for node_class in book.layout.classes)
        cost = book.layout.charge(claim.allocated, "") if claim.allocated else cost
        payer.amounts = dict(Counter(payer.amounts) + Counter(cost))
    claim.payer = payer.uid if payer else ""


def _bring_up_to_date(book: Book, user: Workload, claims: Mapping[str, Claim]) -> None:
    _set_requests(book.layout, user, claims, bound=user.state == State.RUNNING)
    only_other_devices = all(_is_other(book.layout, claims[key]) for key in user.claim_keys)
    if only_other_devices and not book.layout.rulebook.gpu_requests(user.requests):
        # It was stored before we knew. If the filter refused it meanwhile, it needs a turn before it is forgotten.
        if user.refused_by_filter:
            user.options = [{}]
            book.to_serve.add(user.team)
        elif user.state == State.RUNNING:  # until then, a claim from a template may still be added
            transitions.end_without_gpus(book, user)
    elif user.state == State.RUNNING:
        book.recharge(user, user.team)
    elif user.refusal_code == Code.UNKNOWN_CLAIM and are_known(book.layout, user):
        user.options = [{}]  # a turn, quota or not, so that the scheduler shows the true reason
        book.to_serve.add(user.team)
    book.put(user)


def _set_requests(layout: Layout, workload: Workload, claims: Mapping[str, Claim], *, bound: bool) -> None:
    """Until a claim is allocated, any of its users may be the one that gets devices for it, so each needs quota."""
    requests = Counter({name: units for name, units in workload.requests.items() if not devices.is_claimed(name)})
    for claim in map(claims.__getitem__, workload.claim_keys):
        if claim.payer in ("", workload.uid) or not (bound or claim.devices):
            needs = claim.allocated if bound and claim.allocated is not None else _asked(layout, claim)
            if needs is None and bound and any(map(devices.is_claimed, workload.requests)):
                return  # the claim or its class has gone missing, and the pod still has the devices
            requests.update(needs)
    workload.requests = dict(requests)
    workload.size = layout.charge(workload.requests, workload.node, workload.missing_from_node).get(ANY, 0)


def _asked(layout: Layout, claim: Claim) -> Requests | None:
    return devices.asked(claim.asks, layout.device_classes) if claim.seen else None


def _is_other(layout: Layout, claim: Claim) -> bool:
    return not claim.devices and _asked(layout, claim) == {}


def _load(keys: Collection[str]) -> dict[str, Claim]:
    return {key: Claim(key=key) for key in keys} | Claim.objects.in_bulk(keys)


def _save(claims: Iterable[Claim], fields: list[str]) -> None:
    Claim.objects.bulk_create(
        claims, batch_size=500, update_conflicts=True, unique_fields=["key"], update_fields=fields
    )
