"""What belongs to which source. A source is the place where a managed document is kept, such as a Git repository."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from quotas.policy.patches import Change, Key, keys_given, objects_of
from quotas.policy.spec import SINGLE_SECTIONS, Policy, Problem

EXISTENCE = "name"  # the key that stands for the object itself


@dataclass(frozen=True)
class KeyOwnership:
    """One source's part in one object. A key has one manager at most."""

    managed: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()  # it states the same value as their manager, and is next for them
    dropped: frozenset[str] = frozenset()  # it no longer states them, and may still prune them
    prunes: bool = False  # the object as a whole is its own, so it may prune it

    @property
    def stated(self) -> frozenset[str]:
        return self.managed | self.shared

    def without(self, keys: Collection[str]) -> "KeyOwnership":
        managed, shared, dropped = (part.difference(keys) for part in (self.managed, self.shared, self.dropped))
        return KeyOwnership(managed, shared, dropped, self.prunes)


KeyOwnerships = Mapping[Key, Mapping[str, KeyOwnership]]
"""By object, then by source."""


@dataclass(frozen=True)
class Authority:
    """On whose behalf a document is applied, and what it may do to the objects of others."""

    source: str = ""  # empty for a document that is not managed
    overrides: bool = False  # it may set keys that another source manages
    prune: bool = False
    prune_all: bool = False


@dataclass
class Pruning:
    remove: set[Key] = field(default_factory=set)
    reset: dict[str, frozenset[str]] = field(default_factory=dict)  # keys of the sections that hold one object
    warnings: list[str] = field(default_factory=list)

    def added_to(self, patch: Policy) -> Policy:
        defaults = {name: SINGLE_SECTIONS[name].model_validate(dict.fromkeys(self.reset[name])) for name in self.reset}
        return patch.model_copy(update=defaults)


def managers(ownerships: Mapping[str, KeyOwnership]) -> dict[str, str]:
    """The source of each managed key of one object."""
    return {name: source for source, ownership in ownerships.items() for name in sorted(ownership.managed)}


def with_right_to_prune(ownerships: KeyOwnerships, policy: Policy) -> KeyOwnerships:
    """A source earns it by stating every key that the object has, as its creator does. Later keys do not end it."""
    objects = objects_of(policy)

    def states_all(key: Key, ownership: KeyOwnership) -> bool:
        held = objects[key].as_document() if key.name and key in objects else {}
        return (
            bool(held) and {name for name, value in held.items() if value not in (None, "", [], {})} <= ownership.stated
        )

    return {
        key: {
            source: replace(ownership, prunes=ownership.prunes or states_all(key, ownership))
            for source, ownership in own.items()
        }
        for key, own in ownerships.items()
    }


def plan_pruning(
    ownerships: KeyOwnerships, patch: Policy, from_documents: Collection[Key], authority: Authority
) -> Pruning:
    lacking = set(from_documents) - objects_of(patch).keys() if authority.prune or authority.prune_all else set()
    if authority.prune_all or not authority.source:
        return Pruning(lacking)
    pruning = Pruning()
    for key in sorted(key for key in lacking if authority.source in ownerships.get(key, {})):
        others = dict(ownerships[key])
        own = others.pop(authority.source)
        if not key.name:
            pruning.reset[key.section] = (own.managed | own.dropped).difference(*(c.stated for c in others.values()))
        elif others:
            pruning.warnings.append(f"{key} is not pruned, because it also belongs to {', '.join(sorted(others))}")
        elif own.prunes:
            pruning.remove.add(key)
        else:
            cause = f"{authority.source} set only some of its keys; those are released, and --prune-all removes it"
            pruning.warnings.append(f"{key} is not pruned, because {cause}")
    return pruning


def trespasses(ownerships: KeyOwnerships, changes: Iterable[Change]) -> Iterator[Problem]:
    """For a change that comes from no source."""
    for change in changes:
        owners, place = managers(ownerships.get(change.key, {})), _place(change.key)
        if change.after is None and owners:
            yield Problem(place, f"is managed by {min(owners.values())}; remove it there")
            continue
        for name in sorted(owners.keys() & _changed(change)):
            yield Problem((*place, name), f"is managed by {owners[name]}; change it there")


def clashes(
    ownerships: KeyOwnerships, changes: Iterable[Change], pruning: Pruning, authority: Authority
) -> Iterator[Problem]:
    """What the document would do to other sources without leave."""
    for change in changes:
        if change.key in pruning.remove:
            for problem in () if authority.prune_all or authority.source else trespasses(ownerships, [change]):
                yield replace(problem, cause=f"{problem.cause}, or prune what any source manages with --prune-all")
        elif not authority.overrides:
            others = {source: c for source, c in ownerships.get(change.key, {}).items() if source != authority.source}
            hint = ", or take it over with --take-over" if authority.source else ""
            yield from (replace(p, cause=p.cause + hint) for p in trespasses({change.key: others}, [change]))


def ownerships_after(
    ownerships: KeyOwnerships, patch: Policy, changes: Iterable[Change], pruning: Pruning, authority: Authority
) -> KeyOwnerships:
    given = {key: _stated_in(key, keys_given(item)) for key, item in objects_of(patch).items()}
    changed = {change.key: _changed(change) for change in changes}
    after = {}
    for key in (ownerships.keys() | given.keys()) - pruning.remove:
        before, stated = ownerships.get(key, {}), given.get(key, frozenset())
        if authority.source:
            found = _restated(key, before, stated, changed.get(key, set()), authority)
        else:
            found = _released(before, stated) if authority.overrides else dict(before)
        if found := {source: ownership for source, ownership in found.items() if ownership.stated or ownership.dropped}:
            after[key] = found
    return after


def notices(before: KeyOwnerships, after: KeyOwnerships, source: str) -> Iterator[str]:
    """So that no key changes hands in silence, and no source believes that it manages a key when it does not."""
    for key in sorted(before.keys() & after.keys()):
        was = managers(before[key])
        if names := sorted(after[key].get(source, KeyOwnership()).shared.intersection(was) - {EXISTENCE}):
            owners = ", ".join(sorted({was[name] for name in names}))
            yield f"{key}: {owners} states the same {', '.join(names)} and stays in charge; --take-over changes that"
    for key, lost in losses(before, after, source).items():
        for owner in sorted(set(lost.values())):
            if names := [name for name in lost if lost[name] == owner and name != EXISTENCE]:
                yield f"{key}: {owner} no longer manages {', '.join(names)}"


def losses(before: KeyOwnerships, after: KeyOwnerships, source: str) -> dict[Key, dict[str, str]]:
    """The keys that other sources no longer manage, each with the source that did."""
    found = {}
    for key in sorted(before):
        now = managers(after.get(key, {}))
        if lost := {name: was for name, was in managers(before[key]).items() if was not in (source, now.get(name))}:
            found[key] = lost
    return found


def _restated(
    key: Key, before: Mapping[str, KeyOwnership], stated: frozenset[str], changed: set[str], authority: Authority
) -> dict[str, KeyOwnership]:
    others = dict(before)
    own = others.pop(authority.source, KeyOwnership())
    taken = stated if authority.overrides else stated & changed
    prunes = own.prunes
    for source, ownership in sorted(others.items()):
        if key.name and authority.overrides and stated and ownership.stated <= stated:
            prunes |= others.pop(source).prunes  # nothing is left to it, as when a source is renamed
            continue
        # The other source's document still lists the object, whoever is in charge of it.
        listed = {EXISTENCE} if key.name and ownership.stated and taken else set()
        ownership = ownership.without(taken)
        others[source] = replace(
            ownership, shared=ownership.shared | listed - ownership.managed, dropped=ownership.dropped - stated
        )
    leaves_pruning_to_others = own.prunes and authority.prune and not stated
    free = (own.managed - stated).difference(managers(others))
    for source, ownership in sorted(others.items()):
        inherited, free = ownership.shared & free, free - ownership.shared
        others[source] = KeyOwnership(
            ownership.managed | inherited,
            ownership.shared - inherited,
            ownership.dropped,
            ownership.prunes or leaves_pruning_to_others,
        )
    shared = stated.intersection(managers(others))
    if not key.name:
        dropped = (own.dropped | free) - stated - changed
    else:
        is_last = own != KeyOwnership() and not stated and not any(ownership.stated for ownership in others.values())
        dropped = frozenset([EXISTENCE] if is_last and not (authority.prune and (others or not prunes)) else [])
    return others | {authority.source: KeyOwnership(stated - shared, shared, dropped, prunes)}


def _released(before: Mapping[str, KeyOwnership], stated: frozenset[str]) -> dict[str, KeyOwnership]:
    """An object with no managed key left can be deleted by hand again, and its sources can still prune it."""
    after = {source: ownership.without(stated - {EXISTENCE}) for source, ownership in before.items()}
    if EXISTENCE in stated and managers(after).keys() <= {EXISTENCE}:
        return {
            source: KeyOwnership(dropped=frozenset([EXISTENCE]), prunes=ownership.prunes)
            for source, ownership in before.items()
        }
    return after


def _stated_in(key: Key, names: set[str]) -> frozenset[str]:
    return frozenset(names | {EXISTENCE} if key.name else names)


def _changed(change: Change) -> set[str]:
    return {name for name, _, _ in change.fields}


def _place(key: Key) -> tuple[str, ...]:
    return tuple(filter(None, key))
