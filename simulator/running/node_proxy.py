"""The proxy on one simulated node: the daemon's own planner and backend, over a fake kernel."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from fakes.kernel import FakeKernel
from proxy.backends import load_mode
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, Key
from proxy.conntrack.reconciler import FlowReconciler
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, family_of
from proxy.plan.localhost import relay_address
from proxy.plan.model import Plan
from proxy.plan.planner import Planner
from proxy.settings import Settings
from simulator.model.cluster import Cluster
from simulator.running.relay import Relay

T = TypeVar("T")


class NodeProxy:
    """Making one starts it. Like the daemon, it takes over what the kernel already holds."""

    def __init__(self, name: str, kernel: FakeKernel, cluster: Cluster, settings: Settings) -> None:
        self._name = name
        self._kernel = kernel
        mode = load_mode(settings.mode)
        facts = self._facts(cluster)
        families = [family_of(ip) for ip in facts.ips] or [Family.IPV4]
        for family in families:
            mode.check_support(kernel, family, settings)
        self._planner = Planner(families, settings, mode.capabilities, facts)
        self._planner.update(changes_between(Cluster(), cluster))
        self._backends = {family: mode.create(kernel, family, settings) for family in families}
        self._reconcilers = {family: FlowReconciler(kernel, family) for family in families}
        self.relays = {family: Relay() for family in families if relay_address(family, settings)}
        for family, plan in self._planner.plans.items():
            for sysctl, value in mode.sysctls(kernel, plan, settings).items():
                kernel.sysctls.write(sysctl, value)
            self._backends[family].reconcile(plan)
            self._follow_sync(plan, plan.services)

    def sync(self, cluster: Cluster, changes: Changes) -> None:
        update = self._planner.update(changes, self._facts(cluster))
        for family, plan in self._planner.plans.items():
            self._backends[family].apply(plan, update.changed[family])
            self._follow_sync(plan, update.changed[family])

    def tidy(self) -> None:
        for backend in self._backends.values():
            backend.tidy()

    def _follow_sync(self, plan: Plan, changed: Collection[Key]) -> None:
        reconciler = self._reconcilers[plan.node.family]
        reconciler.note(plan, changed)
        reconciler.run_pass()
        if relay := self.relays.get(plan.node.family):
            relay.follow(plan)

    def _facts(self, cluster: Cluster) -> NodeFacts:
        held = self._kernel.links.addresses(without=IPVS_DEVICE)
        return NodeFacts.of(cluster.nodes[self._name], [each.address for each in held])


def changes_between(old: Cluster, new: Cluster) -> Changes:
    return Changes(
        _changed(old.services, new.services),
        _changed(old.slices, new.slices),
        _changed(old.service_cidrs, new.service_cidrs),
    )


def _changed(old: Mapping[Key, T], new: Mapping[Key, T]) -> dict[Key, T | None]:
    return {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}
