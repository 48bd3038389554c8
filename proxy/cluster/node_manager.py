"""Follows this node's Node: what the rules need of it, and whether they still fit it."""

import logging
import threading
from collections.abc import Callable

from msgspec.structs import replace

from proxy.cluster.node_facts import NodeFacts, first_of_each_family, listed_ips
from proxy.cluster.objects import Key, Node
from proxy.net import Address, format_address

log = logging.getLogger(__name__)

_AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


class NodeManager:
    """Once `settle` has returned, `on_outdated` hears of a change that calls for a restart."""

    def __init__(
        self,
        name: str,
        needs_pod_cidrs: bool,
        on_outdated: Callable[[str], None],
        bind_address: Address = b"",
    ) -> None:
        """A specific `bind_address` stands in for the node's primary IP."""
        self._bound = [bind_address] if any(bind_address) else []
        self._name = name
        self._needs_pod_cidrs = needs_pod_cidrs
        self._on_outdated = on_outdated
        self._on_facts: Callable[[NodeFacts], None] | None = None
        self._on_eligibility: Callable[[bool], None] = lambda _: None
        self._news = threading.Condition()
        self._is_listed = False
        self._node: Node | None = None
        self._settled: NodeFacts | None = None

    def deliver(self, changed: dict[Key, Node | None]) -> None:
        with self._news:
            before, self._node = self._node, changed.get(self._name, self._node)
            self._is_listed = True
            self._news.notify_all()
            if self._settled and before and not self._node:
                self._on_outdated("the Node was deleted")
            self._review()

    def subscribe(
        self, on_facts: Callable[[NodeFacts], None], on_eligibility: Callable[[bool], None]
    ) -> None:
        """Hear of a new zone or a new family's IP, and whether balancers should use the node."""
        with self._news:
            self._on_facts, self._on_eligibility = on_facts, on_eligibility
            self._review()

    def settle(self, ip_seconds: float = 30, pod_cidr_seconds: float = 300) -> NodeFacts:
        """Wait for what the rules need. Raises TimeoutError if they can't do without it."""
        with self._news:
            self._news.wait_for(lambda: self._is_listed)
            if not self._wait_for("IPs", lambda: bool(self._facts().ips), ip_seconds):
                log.warning("Carrying on without the node's IPs", extra={"node": self._name})
            if self._needs_pod_cidrs and not self._wait_for(
                "podCIDRs", lambda: bool(self._facts().pod_cidrs), pod_cidr_seconds
            ):
                raise TimeoutError(
                    f"Node {self._name} has no spec.podCIDRs, which detectLocalMode NodeCIDR needs"
                )
            facts = self._facts()
            self._settled = replace(facts, ips=first_of_each_family([*self._bound, *facts.ips]))
            return self._settled

    def _facts(self) -> NodeFacts:
        return NodeFacts.of(self._node) if self._node else NodeFacts(self._name)

    def _wait_for(self, what: str, is_known: Callable[[], bool], seconds: float) -> bool:
        if not is_known():
            log.info("Waiting for the Node", extra={"node": self._name, "needs": what})
        return self._news.wait_for(is_known, seconds)

    def _review(self) -> None:
        self._on_eligibility(self._node is not None and _is_eligible(self._node))
        if self._settled and self._node:
            self._compare(self._settled, self._node)

    def _compare(self, settled: NodeFacts, node: Node) -> None:
        now, listed = NodeFacts.of(node), listed_ips(node)
        # The IPs in use stay, in whatever order the Node lists them.
        ips = first_of_each_family([*settled.ips, *listed])
        # A status may lose its addresses for a while, and a restart would have none to go by.
        if listed and not {*listed, *self._bound}.issuperset(settled.ips):
            old, new = (", ".join(map(format_address, facts.ips)) for facts in (settled, now))
            self._on_outdated(f"the node's IPs changed from [{old}] to [{new}]")
        elif self._needs_pod_cidrs and now.pod_cidrs != settled.pod_cidrs:
            old, new = (", ".join(map(str, facts.pod_cidrs)) for facts in (settled, now))
            self._on_outdated(f"the node's podCIDRs changed from [{old}] to [{new}]")
        elif self._on_facts and (now.zone, ips) != (settled.zone, settled.ips):
            self._settled = replace(settled, zone=now.zone, ips=ips)
            self._on_facts(self._settled)


def _is_eligible(node: Node) -> bool:
    is_leaving = any(taint.key == _AUTOSCALER_TAINT for taint in node.spec.taints)
    return not (is_leaving or node.metadata.deletion_timestamp)
