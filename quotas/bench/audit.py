"""Judges a placement from the API server's objects. It shares no code with the rules that it checks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_letters

from quotas.kube.client import Json
from quotas.sandbox.manifests import GPU, PRODUCT_LABEL

CORES, CARD_MEMORY = "tencent.com/vcuda-core", "tencent.com/vcuda-memory"
CARD = 100  # cores. GPUs are summed in these hundredths, so that sums are exact.
THOUSANDTHS = {
    **{suffix: 1000**power for power, suffix in enumerate(["m", "", *"kMGTPE"])},
    **{f"{prefix}i": 1000 * 1024**power for power, prefix in enumerate("KMGTPE", start=1)},
}

Row = tuple[str, str]  # team, and model or "any"


@dataclass(frozen=True)
class Entry:
    """GPUs that the ledger has charged to a pod, or keeps for it."""

    uid: str
    team: str
    model: str
    gpus: float

    @property
    def cores(self) -> int:
        return round(self.gpus * CARD)


@dataclass(frozen=True)
class Ledger:
    states: dict[str, str]  # of workloads that have not ended, by UID
    charges: list[Entry]  # open ones
    reservations: list[Entry]  # one for each model, and one for "any"
    cards: dict[str, list[tuple[int, int, int]]]  # by UID: the index of each card, and the cores and memory taken of it


@dataclass
class Card:
    """What is free of it."""

    cores: int
    memory: int


@dataclass
class Findings:
    over_limit: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)
    overfilled: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    waiting: Counter[str] = field(default_factory=Counter)  # pods, by cause

    @property
    def passed(self) -> bool:
        return not (self.over_limit or self.disagreements or self.overfilled or self.left_behind)


class Audit:
    """Understands what `scenario` builds: one container a pod, namespaces by name, no taints."""

    def __init__(self, policy: Json, nodes: Iterable[Json], pods: Iterable[Json]) -> None:
        teams = policy["teams"]
        models = {product: model["name"] for model in policy["models"] for product in model["products"]}
        self.limits: dict[Row, int] = {
            (team["name"], row["model"]): row["limit"] for team in teams for row in team["quotas"]
        }
        self._parents = {team["name"]: team.get("parent") for team in teams}
        self._owners = {namespace: team["name"] for team in teams for namespace in team.get("namespaces", ())}
        self._products: dict[str, str] = {}
        self._free: dict[str, Counter[str]] = {}
        for node in nodes:
            name = node["metadata"]["name"]
            self._products[name] = node["metadata"]["labels"].get(PRODUCT_LABEL, "")
            self._free[name] = _amounts(node["status"]["allocatable"])
        self._offered = {name: Counter(free) for name, free in self._free.items()}
        self._models = {name: models.get(product, "") for name, product in self._products.items()}

        pods = list(pods)
        self.bound = [pod for pod in pods if pod["spec"].get("nodeName")]
        self.unbound = [pod for pod in pods if not pod["spec"].get("nodeName")]
        for pod in self.bound:
            self._free[pod["spec"]["nodeName"]].subtract(_requests(pod))
        self._due = [self._entry(pod, self._models[pod["spec"]["nodeName"]]) for pod in self.bound if _gpus(pod)]
        self._used = Counter[Row]()
        for entry in self._due:
            self._used.update(dict.fromkeys(self._rows(entry), entry.cores))

    def used(self, team: str, model: str) -> float:
        return self._used[team, model] / CARD

    def check(self, ledger: Ledger) -> Findings:
        cards = self._cards(ledger)
        disagreements = [*self._disagreements(ledger), *self._wrong_cards(ledger, cards)]
        findings = Findings(list(self._over_limit()), disagreements, list(_overfilled(cards)))
        for pod in self.unbound:
            cause = self._why_waiting(pod, ledger.reservations, cards)
            findings.waiting[cause or "for no reason"] += 1
            if not cause:
                findings.left_behind.append(f"{_name(pod)} fits its quota and a node")
        return findings

    def _over_limit(self) -> Iterator[str]:
        for (team, model), limit in self.limits.items():
            if self.used(team, model) > limit:
                yield f"{team} uses {self.used(team, model):g} of {model}, over its limit of {limit}"
        for team, model in sorted({(entry.team, entry.model) for entry in self._due}):
            if not self._may_use(team, model):
                yield f"{team} uses {model}, for which it has no quota"

    def _disagreements(self, ledger: Ledger) -> Iterator[str]:
        names = {pod["metadata"]["uid"]: _name(pod) for pod in self.bound + self.unbound}
        states = {pod["metadata"]["uid"]: "waiting" for pod in self.unbound if _gpus(pod)}
        states |= {entry.uid: "running" for entry in self._due}
        for uid in sorted(states.keys() | ledger.states.keys()):
            actual, recorded = states.get(uid, "no GPU pod"), ledger.states.get(uid, "absent")
            if actual != recorded:
                yield f"{names.get(uid, uid)} is {actual}, but {recorded} in the ledger"
        due, charged = Counter(self._due), Counter(ledger.charges)
        for problem, entries in (("lacks a", due - charged), ("has a stray", charged - due)):
            for entry in entries:
                name = names.get(entry.uid, entry.uid)
                yield f"{name} {problem} charge of {entry.gpus:g} {entry.model} to {entry.team}"

    def _cards(self, ledger: Ledger) -> dict[str, list[Card]]:
        """No kubelet runs, so only the ledger can say which card a pod has. `_wrong_cards` checks what it says."""
        cards = {}
        for node, offered in self._offered.items():
            count = offered[CORES] // 1000 // CARD
            cards[node] = [Card(CARD, offered[CARD_MEMORY] // 1000 // count) for _ in range(count)]
        for pod in self.bound:
            of_node = cards[pod["spec"]["nodeName"]]
            for index, cores, memory in ledger.cards.get(pod["metadata"]["uid"], ()):
                if 0 <= index < len(of_node):
                    of_node[index].cores -= cores
                    of_node[index].memory -= memory
        return cards

    def _wrong_cards(self, ledger: Ledger, cards: dict[str, list[Card]]) -> Iterator[str]:
        for pod in self.bound:
            node, (cores, memory) = pod["spec"]["nodeName"], _share(pod)
            parts, count = ledger.cards.get(pod["metadata"]["uid"], []), len(cards[node])
            due = [(cores, memory)] if cores else []
            if cores >= CARD:
                due = [(CARD, self._offered[node][CARD_MEMORY] // 1000 // max(1, count))] * (cores // CARD)
            if [part[1:] for part in parts if 0 <= part[0] < count] != due or len(parts) != len(due):
                yield f"{_name(pod)} asks for {cores} cores on {node}, but has the cards {parts} in the ledger"

    def _why_waiting(self, pod: Json, reservations: Sequence[Entry], cards: dict[str, list[Card]]) -> str | None:
        requests, products = _requests(pod), _allowed_products(pod)
        nodes = [
            node
            for node, free in self._free.items()
            if (not products or self._products[node] in products)
            and all(free[resource] >= amount for resource, amount in requests.items())
        ]
        if not nodes:
            return "for a node"
        share = _share(pod)
        models = {self._models[node] for node in nodes if _has_room(cards[node], *share)}
        if not models:
            return "for a card"
        if not _gpus(pod):
            return None
        wishes = [self._entry(pod, model) for model in models]
        if not any(self._fits(wish, Counter()) for wish in wishes):
            return "for quota"
        kept = Counter[Row]()
        for entry in reservations:
            if entry.uid != pod["metadata"]["uid"]:
                kept.update({(team, entry.model): entry.cores for team in self._lineage(entry.team)})
        return None if any(self._fits(wish, kept) for wish in wishes) else "behind a reservation"

    def _fits(self, wish: Entry, kept: Counter[Row]) -> bool:
        rows = (row for row in self._rows(wish) if row in self.limits)
        return self._may_use(wish.team, wish.model) and all(
            self._used[row] + kept[row] + wish.cores <= self.limits[row] * CARD for row in rows
        )

    def _may_use(self, team: str, model: str) -> bool:
        return all((owner, model) in self.limits or (owner, "any") in self.limits for owner in self._lineage(team))

    def _rows(self, entry: Entry) -> list[Row]:
        return [(team, model) for team in self._lineage(entry.team) for model in (entry.model, "any")]

    def _lineage(self, team: str | None) -> Iterator[str]:
        while team:
            yield team
            team = self._parents[team]

    def _entry(self, pod: Json, model: str) -> Entry:
        return Entry(pod["metadata"]["uid"], self._owners[pod["metadata"]["namespace"]], model, _gpus(pod))


def _overfilled(cards: dict[str, list[Card]]) -> Iterator[str]:
    for node, of_node in cards.items():
        for index, card in enumerate(of_node):
            if card.cores < 0 or card.memory < 0:
                yield f"card {index} of {node} has {card.cores} cores and {card.memory} units of memory left"


def _has_room(cards: Sequence[Card], cores: int, memory: int) -> bool:
    if 0 < cores < CARD:
        return any(card.cores >= cores and card.memory >= memory for card in cards)
    return sum(card.cores == CARD for card in cards) >= cores // CARD


def _name(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _gpus(pod: Json) -> float:
    return _requests(pod)[GPU] // 1000 + _share(pod)[0] / CARD


def _share(pod: Json) -> tuple[int, int]:
    requests = _requests(pod)
    return requests[CORES] // 1000, requests[CARD_MEMORY] // 1000


def _requests(pod: Json) -> Counter[str]:
    (container,) = pod["spec"]["containers"]
    return _amounts({"pods": "1", **container["resources"].get("requests", {})})


def _amounts(quantities: dict[str, str]) -> Counter[str]:
    """In thousandths."""
    amounts = Counter[str]()
    for resource, text in quantities.items():
        digits = text.rstrip(ascii_letters)
        amounts[resource] = int(digits) * THOUSANDTHS[text.removeprefix(digits)]
    return amounts


def _allowed_products(pod: Json) -> list[str]:
    if "affinity" not in pod["spec"]:
        return []
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return list(required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"])
