"""Filter, bind, end, expire, relist and change policy in any order, with events repeated and late.

Labels and Nodes vanish, pods come through the gate and in gangs, grants start and end, and borrowers are evicted.

The machine keeps its own picture of the cluster and judges the ledger by that, with none of the product's rules.
"""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

from django.db import connection, transaction
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from quotas.ledger import admission, gate, state, tallies
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.workloads import Charge, Tally, Workload
from quotas.planner.missing import GRACE
from quotas.policy.spec import InvalidPolicyError
from tests.lending import playing
from tests.world import GPU, PRODUCT, World, team

NODES = ["a100-1", "a100-2", "t4-1"]
LEAVES = ["red", "blue"]
MODELS = ["a100", "t4"]
GRANT_DURATION = timedelta(seconds=500)
index = st.integers(0, 50)
offers = st.lists(st.sampled_from(NODES), min_size=1, unique=True)
perhaps_offers = st.none() | offers
limits = st.dictionaries(st.sampled_from(["a100", "t4", "any"]), st.integers(0, 5), min_size=1)


class Machine(RuleBasedStateMachine):
    def __init__(self, clock, reached):
        super().__init__()
        self.reached = reached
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
        self.grants = []  # each a team, a model, GPUs and an end
        self.absent_since = {}  # nodes and namespaces that lack something
        models = [{"name": model, "products": [model]} for model in MODELS]
        self.world.start(*self.teams(guarantees=True), nodes=NODES, models=models, settings={"reclaim": True})
        self.show("blue")

    def teardown(self):
        try:
            self.check_that_nothing_leaks()
        finally:
            transaction.set_rollback(True)
            self.undo.__exit__(None, None, None)

    def teams(self, guarantees):
        """The namespace red is owned by name, and blue by its label."""
        found = []
        for name, rows in self.limits.items():
            found.append(team(name, self.parents[name], ["red"] if self.owner["red"] == name else [], **rows))
            found[-1]["namespaceSelector"] = {"team": name}
            if guarantees and name == "red":
                found[-1]["quotas"][0]["guaranteed"] = found[-1]["quotas"][0]["limit"]
        return found

    def apply(self):
        try:
            self.world.apply(teams=self.teams(guarantees=True))
        except InvalidPolicyError:
            self.world.apply(teams=self.teams(guarantees=False))

    def show(self, name):
        """The node or namespace, whole."""
        self.absent_since.pop(name, None)
        if name in NODES:
            self.world.add_nodes(name, labels={PRODUCT: self.model[name]})
        else:
            self.world.add_namespace(name, team=self.owner[name])

    def given_up(self):
        """After the grace an absence is a real change for unbound pods. The machine then binds none there."""
        return {name for name, since in self.absent_since.items() if self.world.clock.now >= since + GRACE}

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

    def places(self):
        """Each pod that is bound or may still bind, with the models that it may be on."""
        for pod in self.pods.values():
            nodes = [pod.node] if pod.node else self.may_bind.get(pod.uid, [])
            if nodes and not pod.over:
                yield pod, {self.model[node] for node in nodes}

    def worst_case(self):
        """Use if every pod that may still bind took, for each row, the node that is worst for that row."""
        use = Counter()
        for pod, models in self.places():
            for name in self.chain(pod.namespace):
                for model in {"any", *models}:
                    use[name, model] += pod.requests[GPU]
        return use

    def admit(self, pod, nodes):
        self.may_bind[pod.uid] = sorted({*self.may_bind.get(pod.uid, []), *nodes})
        use = self.worst_case()
        for name in self.chain(pod.namespace):
            rows, granted = self.limits[name], Counter()
            for holder, model, gpus, until in self.grants:
                granted[model] += gpus if holder == name and self.world.clock.now < until else 0
            for model in {self.model[node] for node in nodes}:
                if model in rows or "any" not in rows:
                    assert use[name, model] <= rows.get(model, 0) + granted[model]
                if "any" in rows:
                    assert use[name, "any"] <= rows["any"] + granted.total()
                    self.check_that_grants_pay_for_their_own(name, pod, model, granted)
                self.reached["on a grant"] += use[name, "any"] > rows.get("any", 100)
        self.reached["during an absence"] += not self.absent_since.keys().isdisjoint([*nodes, pod.namespace])
        self.reached["in a gang"] += bool(pod.gang)

    def check_that_grants_pay_for_their_own(self, name, pod, model, granted):
        for favourite in MODELS:  # the worst is that all who have a choice choose alike
            use = Counter({model: pod.requests[GPU]})
            for other, models in self.places():
                if other.uid != pod.uid and name in self.chain(other.namespace):
                    use[favourite if favourite in models else min(models)] += other.requests[GPU]
            assert use[model] <= granted[model] or (use - granted).total() <= self.limits[name]["any"]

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
        nodes = [node for node in nodes if node not in self.given_up()]
        if pod.gated or pod.namespace in self.given_up():
            return
        passed = self.world.filter(replace(pod, node="", over=False), nodes).passed
        if passed and not pod.node and not pod.over:
            self.admit(pod, passed)

    @rule(namespace=st.sampled_from(LEAVES), size=st.integers(2, 3), gated=st.booleans(), nodes=offers)
    def create_a_gang(self, namespace, size, gated, nodes):
        facts = {"gang": f"Gang/{len(self.pods)}", "gang_size": size, "binds_slowly": True, "gated": gated}
        members = [self.world.pod(namespace, **facts) for _ in range(size)]
        for pod in members:
            self.change(pod)
            self.see(pod)
        for pod in members * 2:
            self.ask(pod, nodes)
        self.tend_the_gate()

    @rule(namespace=st.sampled_from(LEAVES), gpus=st.integers(1, 3))
    def create_at_the_gate(self, namespace, gpus):
        pod = self.world.pod(namespace, gpus, gated=True)
        self.change(pod)
        self.see(pod)
        self.tend_the_gate()

    @rule()
    def tend_the_gate(self):
        """A pod that passes may bind on any model that is held for it, as under a scheduler with no extender."""
        before = set(Workload.objects.filter(state="held").values_list("uid", flat=True))
        with lock_ledger() as txn:
            gate.take_turns(txn, 1000)
        for given in gate.passes(state.current_snapshot(), 1000):
            pod = self.pods[given.pod.uid]
            held = self.world.row(pod).amounts
            nodes = [node for node in NODES if self.model[node] in held and node not in self.given_up()]
            if pod.gated and not pod.over:
                self.change(pod, gated=False)
                if nodes and pod.uid not in before and pod.namespace not in self.given_up():
                    self.admit(pod, nodes)
                    self.reached["through the gate"] += 1
            with lock_ledger() as txn:
                gate.mark_lifted(txn, [pod.uid])

    @rule(name=st.sampled_from(["org", *LEAVES]), model=st.sampled_from(MODELS), gpus=st.integers(1, 3), nodes=offers)
    def grant(self, name, model, gpus, nodes):
        self.grants.append((name, model, gpus, self.world.clock.now + GRANT_DURATION))
        self.world.grant(name, model, gpus, GRANT_DURATION)
        self.retry_every_unbound_pod(nodes)

    @rule(name=st.sampled_from(NODES), lost=st.sampled_from(["label", "resource", "all", "Node"]), nodes=offers)
    def a_node_loses(self, name, lost, nodes):
        if name in self.absent_since:
            return
        self.absent_since[name] = self.world.clock.now
        if lost == "Node":
            self.world.remove_node(name)
        else:
            labels = {PRODUCT: self.model[name]} if lost == "resource" else {}
            self.world.set_node(name, labels, None if lost == "label" else {})
        self.retry_every_unbound_pod(nodes)

    @rule(nodes=offers)
    def a_namespace_loses_its_label(self, nodes):
        self.absent_since.setdefault("blue", self.world.clock.now)
        self.world.add_namespace("blue")
        self.retry_every_unbound_pod(nodes)

    @precondition(lambda self: self.absent_since)
    @rule(number=index)
    def what_was_absent_comes_back(self, number):
        self.show(sorted(self.absent_since)[number % len(self.absent_since)])

    @rule(node=st.sampled_from(NODES), gpus=st.integers(1, 3))
    def borrow_and_reclaim(self, node, gpus):
        for _ in range(3):
            self.create_and_start("blue", node)
        self.deliver(len(self.events))
        self.create_and_filter("red", gpus, 0, [node])
        playing.search()
        self.evict(1, "")

    @rule(seconds=st.sampled_from([1, 6]), error=st.sampled_from(["", "refused"]))
    def evict(self, seconds, error):
        self.advance_the_clock(seconds)
        ordered = playing.advance(self.world, 0, error)
        for uid in () if error else sorted(ordered):
            self.change(self.pods[uid], over=True)
            self.reached["an eviction"] += 1

    def advance_the_clock(self, seconds):
        self.world.clock.advance(seconds)
        if given_up := self.given_up():
            self.deliver(len(self.events))  # the watcher that ends the grace is the one that stores events
            for uid, nodes in list(self.may_bind.items()):
                self.may_bind[uid] = [node for node in nodes if given_up.isdisjoint([node, self.pods[uid].namespace])]
            self.may_bind = {uid: nodes for uid, nodes in self.may_bind.items() if nodes}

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
        self.advance_the_clock(seconds)
        self.world.tend()
        playing.review(self.world)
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
        self.apply()
        self.retry_every_unbound_pod(retry_on)

    @rule(namespace=st.sampled_from(LEAVES), owner=st.sampled_from(LEAVES), parent=st.sampled_from(["org", None]))
    def reorganise(self, namespace, owner, parent):
        self.owner[namespace], self.parents[owner] = owner, parent
        self.apply()
        if namespace == "blue":
            self.show(namespace)

    @rule(model=st.sampled_from(["a100", "t4"]))
    def relabel(self, model):
        self.model["a100-2"] = model
        self.show("a100-2")

    @invariant()
    def the_ledger_never_counts_less_than_may_be_in_use(self):
        used = state.read_usage(self.limits).used
        for row, gpus in self.worst_case().items():
            assert used[row] >= gpus * 10**6

    @invariant()
    def a_pod_seen_to_be_over_takes_nothing(self):
        assert not Charge.objects.filter(uid__in=self.seen_over, until=None).exists()
        assert (
            not Workload.objects.filter(uid__in=self.seen_over)
            .exclude(state="ended", reserved_for__in=["", "replacement"])
            .exists()
        )

    @invariant()
    def totals_equal_the_rows(self):
        assert tallies.repair(state.current_snapshot().policy_index) == []

    def check_that_nothing_leaks(self):
        self.world.clock.advance(1)
        live = (pod for pod in self.pods.values() if not pod.over)
        self.world.list_pods(*(replace(pod, unschedulable=not pod.node and not pod.gated) for pod in live))
        self.may_bind.clear()
        self.world.apply(settings={"reclaim": False})
        for _ in range(5):  # a gang that has just been given nodes keeps its holds for that try
            playing.advance(self.world, 1000)
            playing.review(self.world)
            for hold in self.world.old_holds():
                self.world.settle(hold, self.pods[hold.pod.uid])
            if not Workload.objects.filter(state="held").exists():
                break
        running = {pod.uid for pod in self.pods.values() if pod.node and not pod.over}
        assert not Workload.objects.filter(state="held").exists()
        assert set(Charge.objects.filter(until=None).values_list("uid", flat=True)) == running
        assert +state.read_usage(self.limits).used == {row: gpus * 10**6 for row, gpus in self.worst_case().items()}
        for pod in self.pods.values():
            self.world.end(pod)
        assert not Tally.objects.exclude(running=0, held=0, reserved=0).exists()


def test_the_ledger_never_admits_past_a_limit_and_never_leaks(db, clock):
    reached = Counter()
    # PostgreSQL slows with each example, as it cannot vacuum the rolled-back rows inside the test's transaction.
    thorough = connection.vendor == "sqlite"
    options = settings(max_examples=50 if thorough else 10, stateful_step_count=40, phases=["generate"])  # no shrinking
    run_state_machine_as_test(lambda: Machine(clock, reached), settings=options)
    if thorough:
        assert set(+reached) == {"during an absence", "through the gate", "in a gang", "on a grant", "an eviction"}
