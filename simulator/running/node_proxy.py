"""The proxy on one simulated node: the daemon's own planner and backend, over a fake kernel."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import TypeVar

from fakes.kernel import FakeKernel
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, Key
from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon.families import primary_family
from proxy.daemon.host import Footing, with_host_addresses
from proxy.kernel.api import Kernel
from proxy.net import Family, family_of
from proxy.plan.localhost import relay_address
from proxy.plan.model import Plan
from proxy.settings import WINDOWS_MODE, Settings
from proxy.status.connections import Connections
from simulator.model.cluster import Cluster
from simulator.running.relay import Relay

K = TypeVar("K")
T = TypeVar("T")


class _SimulatedHost:
    def __init__(self, kernel: Kernel, node: NodeFacts) -> None:
        self._kernel = kernel
        self._node = node

    def open_kernel(self, beside: Kernel | None = None) -> Kernel:
        return self._kernel

    def families(self) -> list[Family]:
        """Those that the Node shows a use for. Rules for another would only slow a trace down."""
        ranges = [cidr.family for cidr in self._node.pod_cidrs]
        return [primary_family(self._node), *map(family_of, self._node.ips), *ranges]


class NodeProxy:
    """Making one starts it. Like the daemon, it takes over what the kernel already holds."""

    def __init__(
        self,
        name: str,
        kernel: FakeKernel,
        cluster: Cluster,
        settings: Settings,
        only: Changes | None = None,
    ) -> None:
        """It serves `only` those, if given. Raises FatalError where the daemon would exit."""
        self._name = name
        self._kernel = kernel
        self._settings = settings
        self._plug_in(cluster)
        node = NodeFacts.of(cluster.nodes[name])
        footing = Footing(_SimulatedHost(kernel, node), settings, node)
        footing.set_sysctls()
        mode, families, self._planner = footing.mode, footing.families, footing.planner
        self._planner.update(only or changes_between(Cluster(), cluster))
        self._backends = {family: mode.create(kernel, family, settings) for family in families}
        tracked = families if mode.platform == "linux" else ()
        self._reconcilers = {family: FlowReconciler(kernel, family) for family in tracked}
        counted = families if settings.service_metrics else ()
        self._connections = Connections(partial(mode.read_counts, kernel), counted)
        self.relays = {family: Relay() for family in families if relay_address(family, settings)}
        for family, plan in self._planner.plans.items():
            self._backends[family].reconcile(plan)
            self._follow_sync(plan, plan.services)

    def sync(self, cluster: Cluster, changes: Changes) -> None:
        self._plug_in(cluster)
        node = with_host_addresses(NodeFacts.of(cluster.nodes[self._name]), self._kernel)
        update = self._planner.update(changes, node)
        for family, plan in self._planner.plans.items():
            self._backends[family].apply(plan, update.changed[family])
            self._follow_sync(plan, update.changed[family])
        if self._settings.mode == WINDOWS_MODE:
            self.tidy()  # A pod may have come or gone with no change to any Service.

    def counts(self) -> dict[tuple[str, ...], int]:
        plans = self._planner.plans.items()
        return self._connections.series({family: plan.services.values() for family, plan in plans})

    def tidy(self) -> None:
        for backend in self._backends.values():
            backend.tidy()

    def _plug_in(self, cluster: Cluster) -> None:
        if self._settings.mode == WINDOWS_MODE:
            from simulator.running.windows_plugin import plug_in

            plug_in(self._kernel.hns, cluster, self._name, self._settings.winkernel)

    def _follow_sync(self, plan: Plan, changed: Collection[Key]) -> None:
        if reconciler := self._reconcilers.get(plan.node.family):
            reconciler.note(plan, changed)
            reconciler.run_pass()
        if relay := self.relays.get(plan.node.family):
            relay.follow(plan)


def changes_between(old: Cluster, new: Cluster) -> Changes:
    return Changes(
        changed_in(old.services, new.services),
        changed_in(old.slices, new.slices),
        changed_in(old.service_cidrs, new.service_cidrs),
    )


def changed_in(old: Mapping[K, T], new: Mapping[K, T]) -> dict[K, T | None]:
    """The new value of each entry that differs, which is None if it has gone."""
    return {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}
