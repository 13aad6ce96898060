"""The teams that own a namespace by a pattern or a selector, found without trying every team."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from quotas.planner.selectors import selects
from quotas.policy.spec import Team

_WILDCARD = re.compile(r"[*?]")


class NamespaceOwners:
    def __init__(self, teams: Sequence[Team]) -> None:
        self._by_ends: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)  # the text around the wildcards
        self._by_label: dict[tuple[str, str], list[Team]] = defaultdict(list)  # the rarest of a selector's labels
        uses = Counter(label for team in teams for label in team.namespace_selector.items())
        for team in teams:
            for pattern in team.namespaces:
                if len(parts := _WILDCARD.split(pattern)) > 1:
                    self._by_ends[parts[0], parts[-1]].append((pattern, team.name))
            if team.namespace_selector:
                self._by_label[min(team.namespace_selector.items(), key=uses.__getitem__)].append(team)
        self._lengths = {(len(start), len(end)) for start, end in self._by_ends}

    def teams(self, namespace: str, labels: Mapping[str, str]) -> set[str]:
        ends = {(namespace[:start], namespace[-end:] if end else "") for start, end in self._lengths}
        patterns = (entry for key in ends for entry in self._by_ends.get(key, ()))
        selecting = (team for label in labels.items() for team in self._by_label.get(label, ()))
        return {team for pattern, team in patterns if fnmatchcase(namespace, pattern)} | {
            team.name for team in selecting if selects(team.namespace_selector, labels)
        }
