"""Filter, bind, end, expire, relist and change policy in any order, with events repeated and late.

The machine keeps its own picture of the cluster and judges the ledger by that, with none of the product's rules.
"""

from collections import Counter
from dataclasses import replace

from django.db import transaction
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from quotas.models import Charge, Tally, Workload
from quotas.services import admission, state, tallies
from tests.world import GPU, PRODUCT, World, team

NODES = ["a100-1", "a100-2", "t4-1"]
LEAVES = ["red", "blue"]
index = st.integers(0, 50)
offers = st.lists(st.sampled_from(NODES), min_size=1, unique=True)
perhaps_offers = st.none() | offers
limits = st.dictionaries(st.sampled_from(["a100", "t4", "any"]), st.integers(0, 5), min_size=1)


class Machine(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        self.undo = transaction.atomic()
        self.undo.__enter__()
        self.world = World(clock)
        self.limits = {"org": {"any": 5}, "red": {"a100": 3, "t4": 2}, "blue": {"any": 3}}
        self.parents = {"org": None, "red": "org", "blue": "org"}
        self.owner = {"red": "red", "blue": "blue"}
        self.model = {node: node.split("-")[0] for node in NODES}
        self.pods = {}  # the API server's truth
        self.may_bind = {}  # what the scheduler was last told
        self.events = []
        self.delivered = 0
        self.reads = []  # old holds, each with the pod as it was then read
        self.list = None
        self.seen_over = set()
        self.world.start(*self.teams(), nodes=NODES)

    def teardown(self):
        try:
            self.check_that_nothing_leaks()
        finally:
            transaction.set_rollback(True)
            self.undo.__exit__(None, None, None)

    def teams(self):
        return [
            team(name, self.parents[name], [ns for ns in LEAVES if self.owner[ns] == name], **rows)
            for name, rows in self.limits.items()
        ]

    def pick(self, number, test=lambda pod: True):
        pods = [pod for pod in self.pods.values() if test(pod)]
        return pods[number % len(pods)] if pods else None

    def change(self, pod, **facts):
        self.pods[pod.uid] = replace(pod, **facts)
        self.events.append(self.pods[pod.uid])

    def see(self, event):
        self.world.see(event)
        if event.over:
            self.seen_over.add(event.uid)

    def chain(self, namespace):
        owner = self.owner[namespace]
        return [name for name in (owner, self.parents[owner]) if name]

    def worst_case(self):
        """Use if every pod that may still bind took, for each row, the node that is worst for that row."""
        use = Counter()
        for pod in self.pods.values():
            nodes = [pod.node] if pod.node else self.may_bind.get(pod.uid, [])
            if nodes and not pod.over:
                for name in self.chain(pod.namespace):
                    for model in {"any", *(self.model[node] for node in nodes)}:
                        use[name, model] += pod.requests[GPU]
        return use

    @rule(namespace=st.sampled_from(LEAVES), gpus=st.integers(1, 3), priority=st.integers(0, 1), nodes=offers)
    def create_and_filter(self, namespace, gpus, priority, nodes):
        pod = self.world.pod(namespace, gpus, priority=priority)
        self.change(pod)
        self.ask(pod, nodes)

    @rule(namespace=st.sampled_from(LEAVES), node=st.sampled_from(NODES))
    def create_and_start(self, namespace, node):
        """Left to separate steps, few pods would get as far as running."""
        pod = self.world.pod(namespace)
        self.change(pod)
        self.ask(pod, [node])
        if self.may_bind.pop(pod.uid, None):
            self.change(pod, node=node, bound_at=self.world.clock.now)

    @rule(number=index, nodes=offers)
    def filter_again(self, number, nodes):
        if pod := self.pick(number):  # perhaps bound or gone: the scheduler lags too
            self.ask(pod, nodes)

    @rule(nodes=offers)
    def retry_every_unbound_pod(self, nodes):
        for pod in self.pods.values():
            if nodes and not pod.node and not pod.over:
                self.ask(pod, nodes)

    def ask(self, pod, nodes):
        passed = self.world.filter(replace(pod, node="", over=False), nodes).passed
        if not passed or pod.node or pod.over:
            return
        self.may_bind[pod.uid] = sorted({*self.may_bind.get(pod.uid, []), *passed})
        use = self.worst_case()
        for name in self.chain(pod.namespace):
            rows = self.limits[name]
            for node in passed:
                assert self.model[node] in rows or "any" in rows
                for model in {self.model[node], "any"} & rows.keys():
                    assert use[name, model] <= rows[model]

    @rule(number=index, victim_number=index)
    def preempt(self, number, victim_number):
        pod = self.pick(number, lambda pod: not pod.node and not pod.over)
        victim = self.pick(victim_number, lambda pod: pod.node and not pod.over)
        if pod and victim:
            admission.approve_preemption(pod, {victim.node: [victim.uid]})

    @rule(namespace=st.sampled_from(LEAVES), gpus=st.integers(1, 2), node=st.sampled_from(NODES))
    def create_and_preempt(self, namespace, gpus, node):
        """On a full cluster the filter is not called. The victims may be pods without GPUs."""
        pod = self.world.pod(namespace, gpus, priority=1)
        self.change(pod)
        victims = [other.uid for other in self.pods.values() if other.node == node and not other.over]
        admission.approve_preemption(pod, {node: victims or ["cpu-pod"]})

    @rule(number=index)
    def bind(self, number):
        if pod := self.pick(number, lambda pod: pod.uid in self.may_bind and not pod.node and not pod.over):
            nodes = self.may_bind.pop(pod.uid)
            self.change(pod, node=nodes[number % len(nodes)], bound_at=self.world.clock.now)

    @rule(number=index, seen_backwards=st.booleans())
    def end(self, number, seen_backwards):
        if pod := self.pick(number, lambda pod: not pod.over):
            self.change(pod, over=True)
            if seen_backwards:
                for event in reversed(self.events):
                    if event.uid == pod.uid:
                        self.see(event)

    @precondition(lambda self: self.delivered < len(self.events))
    @rule(count=st.integers(1, 4))
    def deliver(self, count):
        for event in self.events[self.delivered : self.delivered + count]:
            self.see(event)
            self.delivered += 1

    @precondition(lambda self: self.events)
    @rule(number=index)
    def deliver_out_of_order(self, number):
        self.see(self.events[number % len(self.events)])

    @rule()
    def start_or_finish_a_list(self):
        if self.list is None:
            self.list = (self.world.clock.now, [pod for pod in self.pods.values() if not pod.over], len(self.events))
        else:
            (started_at, pods, version), self.list = self.list, None
            self.world.list_pods(*pods, started_at=started_at)
            self.delivered = version  # the events in between are never seen

    @rule(seconds=st.sampled_from([61, 1, 15, 700]), retry_on=perhaps_offers)
    def let_time_pass(self, seconds, retry_on):
        self.world.wake()
        self.world.tend(after=seconds)
        for hold in self.world.old_holds():
            self.may_bind.pop(hold.pod.uid, None)  # binding this late would be a bypass, which is not the promise
            self.reads.append((hold, self.pods[hold.pod.uid]))
        if retry_on:  # the scheduler asks again between the watcher's read and its write
            self.retry_every_unbound_pod(retry_on)
            self.act_on_reads()

    @precondition(lambda self: self.reads)
    @rule()
    def act_on_reads(self):
        while self.reads:
            self.world.settle(*self.reads.pop(0))

    @rule(name=st.sampled_from(["org", *LEAVES]), rows=limits, retry_on=perhaps_offers)
    def change_limits(self, name, rows, retry_on):
        self.limits[name] = rows
        self.world.apply(teams=self.teams())
        self.retry_every_unbound_pod(retry_on)

    @rule(namespace=st.sampled_from(LEAVES), owner=st.sampled_from(LEAVES), parent=st.sampled_from(["org", None]))
    def reorganise(self, namespace, owner, parent):
        self.owner[namespace], self.parents[owner] = owner, parent
        self.world.apply(teams=self.teams())

    @rule(model=st.sampled_from(["a100", "t4"]))
    def relabel(self, model):
        self.model["a100-2"] = model
        self.world.add_nodes("a100-2", labels={PRODUCT: model})

    @invariant()
    def the_ledger_never_counts_less_than_may_be_in_use(self):
        used = state.read_usage(self.limits).used
        for row, gpus in self.worst_case().items():
            assert used[row] >= gpus * 10**6

    @invariant()
    def a_pod_seen_to_be_over_takes_nothing(self):
        assert not Charge.objects.filter(uid__in=self.seen_over, until=None).exists()
        assert not Workload.objects.filter(uid__in=self.seen_over).exclude(state="ended", reserved_for="").exists()

    @invariant()
    def totals_equal_the_rows(self):
        assert tallies.repair(state.current_layout().rulebook) == []

    def check_that_nothing_leaks(self):
        self.world.clock.advance(1)
        self.world.list_pods(*(pod for pod in self.pods.values() if not pod.over))
        self.may_bind.clear()
        self.world.clock.advance(1000)
        for hold in self.world.old_holds():
            self.world.settle(hold, self.pods[hold.pod.uid])
        running = {pod.uid for pod in self.pods.values() if pod.node and not pod.over}
        assert not Workload.objects.filter(state="held").exists()
        assert set(Charge.objects.filter(until=None).values_list("uid", flat=True)) == running
        assert +state.read_usage(self.limits).used == {row: gpus * 10**6 for row, gpus in self.worst_case().items()}
        for pod in self.pods.values():
            self.world.end(pod)
        assert not Tally.objects.exclude(running=0, held=0, reserved=0).exists()


def test_the_ledger_never_admits_past_a_limit_and_never_leaks(db, clock):
    run_state_machine_as_test(lambda: Machine(clock), settings=settings(max_examples=60, stateful_step_count=40))
