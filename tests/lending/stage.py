"""A scheduler and a watcher in miniature, around the real ledger. They know nodes by their free GPUs alone."""

from dataclasses import replace

from quotas.ledger import gate
from quotas.ledger.lock import lock_ledger
from tests.ledger.test_gate import passing
from tests.lending import playing
from tests.world import GPU

NO_NODES = "0/9 nodes are available: 9 Insufficient nvidia.com/gpu."


class Stage:
    """Like kube-scheduler, it tries a pod when it is new or woken, and all of them when a pod has left a node."""

    def __init__(self, world, nodes, *, gated, choose=min):
        self.world, self.nodes, self.gated, self.choose = world, nodes, gated, choose
        self.pods, self.started_at, self.evicted = {}, {}, []
        self.can_use = lambda pod, node: True  # what only the scheduler knows
        self._due = {}
        world.watch()

    def submit(self, namespace, gpus=1, **facts):
        pod = self._see(self.world.pod(namespace, gpus, gated=self.gated, **facts))
        self._due[pod.uid] = None
        return pod

    def submit_gang(self, namespace, name, size, gpus=1, **facts):
        return [self.submit(namespace, gpus, gang=f"Gang/{name}", gang_size=size, **facts) for _ in range(size)]

    def run(self, namespace, gpus, node, **facts):
        """A pod that is there already."""
        return self._see(self.world.pod(namespace, gpus, node=node, bound_at=self.world.clock.now, **facts))

    def end(self, *pods, succeeded=True):
        """The scheduler hears of it before the watcher does."""
        ended = [self.pods.pop(pod.uid) for pod in pods if pod.uid in self.pods]
        self._due |= dict.fromkeys(self.pods)
        self._schedule()
        for pod in ended:
            self.world.see(pod, over=True, succeeded=succeeded)

    def node_of(self, *pods):
        return [self.pods[pod.uid].node for pod in pods]

    def free(self, node):
        return self.nodes[node] - sum(pod.requests[GPU] for pod in self.pods.values() if pod.node == node)

    def settle(self, after=0):
        self.world.tend(after)
        playing.review(self.world)
        for hold in self.world.old_holds():
            self.world.settle(hold, self.pods.get(hold.pod.uid))
        while self._watch() | self._schedule():
            pass
        return self

    def _watch(self):
        lifted, woken, evicted = passing(), self.world.wake(), playing.advance(self.world, 0)
        with lock_ledger() as txn:
            gate.mark_lifted(txn, lifted)
        for uid in lifted:
            self._see(replace(self.pods[uid], gated=False))
        self._due |= dict.fromkeys([*lifted, *woken])
        if victims := [self.pods[uid] for uid in sorted(evicted) if uid in self.pods]:
            self.evicted += victims
            self.end(*victims, succeeded=False)
        return bool(lifted or woken or evicted)

    def _schedule(self):
        due, self._due = self._due, {}
        pods = [pod for uid, pod in self.pods.items() if uid in due and not pod.node and not pod.gated]
        for pod in sorted(pods, key=lambda pod: -pod.priority):
            offered = [node for node in self.nodes if self.free(node) >= pod.requests[GPU] and self.can_use(pod, node)]
            verdict = self.world.filter(replace(pod, was_woken=True), offered) if offered else None
            if verdict and verdict.passed:
                self.started_at[pod.uid] = now = self.world.clock.now
                self._see(replace(pod, node=self.choose(verdict.passed), bound_at=now, message="", unschedulable=False))
            elif (message := verdict.refusal.text if verdict else NO_NODES) != pod.message:
                self._see(replace(pod, message=message, unschedulable=True))
        return bool(pods)

    def _see(self, pod):
        self.pods[pod.uid] = self.world.see(pod)
        return pod
