"""One proxy on the fakes, from its watches to its kernel, while all that can go wrong does."""

from collections import Counter
from contextlib import contextmanager
from random import Random

from fakes.kernel import FakeKernel
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.reflector import Reflector
from proxy.cluster.resources import SERVICE_CIDRS, SERVICES, SLICES
from proxy.net import Family
from tests.support.hns import Plugin
from tests.support.kernel_state import differences, kernel_state
from tests.support.loop_rig import LoopRig
from tests.support.memory_api import MemoryApi
from tests.support.random_cluster import RandomCluster
from tests.support.vandals import VANDALS

# Longer than the longest pause between repairs, and than IPVS mode's round of checks.
_HEALING_SECONDS = 45


class Proxy:
    def __init__(self, api, source, kernel, plugin=None):
        node = NodeFacts.of(source.cluster.nodes["node-1"])
        flags, families = (plugin.flags, plugin.families) if plugin else ([], Family)
        self.rig = LoopRig(*source.flags, *flags, kernel=kernel, node=node, families=families)
        pending = self.rig.pending
        self.reflectors = [
            Reflector(api, SERVICES, pending.add_services),
            Reflector(api, SLICES, pending.add_slices),
            Reflector(api, SERVICE_CIDRS, pending.add_service_cidrs),
        ]

    def catch_up(self, seconds):
        # A watch may have to fail before the list that replaces it.
        for reflector in self.reflectors * 2:
            reflector.step()
        self.rig.run_for(seconds)


class Ordeal:
    """Everything follows from the mode and the seed."""

    def __init__(self, mode, seed):
        self.seen = Counter()
        self._mode = mode
        self._seed = seed
        self._random = Random(seed)
        self._source = RandomCluster(
            seed, mode, protocols=("TCP", "UDP", "SCTP"), annotated=seed % 2 == 1
        )
        self._api = MemoryApi()
        self._kernel = FakeKernel()
        is_windows = mode == "kernelspace"
        self._plugin = (
            Plugin(self._kernel, self._source.cluster, self._random) if is_windows else None
        )
        self._proxy = Proxy(self._api, self._source, self._kernel, self._plugin)
        self._applied = {}
        self._backlog = []
        self._weights = {
            self._change_object: 80,
            self._repeat_events: 6,
            self._relist: 5,
            self._restart: 3,
            self._vandalise: 6,
        }
        if self._plugin:
            self._weights[self._plugin.churn] = 10

    def run(self, steps, failure_rate):
        actions, weights = zip(*self._weights.items(), strict=True)
        for action in self._random.choices(actions, weights, k=steps):
            self._step(action, failure_rate)

    def run_calmly(self, steps):
        """Only partial syncs run, so no full one can hide their mistakes."""
        with self._only_partial_syncs():
            for _ in range(steps):
                self._step(self._change_object, failure_rate=0)
            self.check(seconds=2)

    def check(self, seconds=_HEALING_SECONDS):
        """Leave the proxy in peace, and compare its kernel with that of a fresh start."""
        self._proxy.catch_up(seconds)
        self._count_syncs()
        self._compare_with_fresh_start(self._api)

    def delete_services(self):
        """Their slices stay, and the kernel must be as if the cluster never had either."""
        bare = MemoryApi()
        for name, document in list(self._applied.items()):
            if name[0] == "Service":
                self._put(name, None)
            elif name[0] == "ServiceCIDR":
                bare.put(name, document)
        with self._only_partial_syncs():
            self._proxy.catch_up(2)
            self._count_syncs()
            self._compare_with_fresh_start(bare)

    def _step(self, action, failure_rate):
        random = self._random
        action()
        self.seen[action.__name__.lstrip("_")] += 1
        # Each watch goes at its own pace.
        for reflector in self._proxy.reflectors:
            if random.random() < 0.7:
                reflector.step()
        self._api.stutters = False
        self._kernel.faults.fail_at_random(failure_rate, random.getrandbits(32))
        self._proxy.rig.run_for(random.choice([0, 0.3, 1, 1, 2]))
        self._kernel.faults.fail_at_random(0)
        self._count_syncs()

    def _compare_with_fresh_start(self, api):
        kernel = self._plugin.fresh_kernel() if self._plugin else FakeKernel()
        fresh = Proxy(api, self._source, kernel, self._plugin)
        fresh.catch_up(0)
        wanted = kernel_state(fresh.rig.kernel, self._mode)
        assert wanted
        found = differences(kernel_state(self._kernel, self._mode), wanted)
        assert not found, f"seed {self._seed}: the kernel differs from a fresh start's: {found}"

    @contextmanager
    def _only_partial_syncs(self):
        before = self.seen.copy()
        yield
        mishaps = (self.seen - before).keys() & {"failed sync", "repair"}
        assert not mishaps, f"seed {self._seed}: with nothing amiss, there was a {mishaps}"

    def _change_object(self):
        while not self._backlog:
            self._source.change()
            wanted = self._source.cluster.documents
            names = (name for name in self._applied | wanted if name[0] != "Node")
            self._backlog = [name for name in names if self._applied.get(name) != wanted.get(name)]
            self._random.shuffle(self._backlog)
        name = self._backlog.pop()
        document = self._source.cluster.documents.get(name)
        # One in ten goes for a while, as when a slice is deleted and made again.
        is_dropped = name in self._applied and self._random.random() < 0.1
        if document or name in self._applied:
            self._put(name, None if is_dropped else document)

    def _put(self, name, document):
        self._applied.pop(name, None)
        if document:
            self._applied[name] = document
        self._api.put(name, document)

    def _repeat_events(self):
        self._change_object()
        self._api.stutters = True

    def _relist(self):
        self._change_object()
        self._api.compact()

    def _restart(self):
        self._change_object()
        self._proxy = Proxy(self._api, self._source, self._kernel, self._plugin)

    def _vandalise(self):
        vandal = self._random.choice(VANDALS[self._mode])
        vandal(self._kernel, self._random.choice(list(Family)))

    def _count_syncs(self):
        syncs = self._proxy.rig.syncs
        for _, result in syncs:
            self.seen["failed sync" if result.error else "sync"] += 1
            self.seen["repair"] += result.is_repair
        syncs.clear()
