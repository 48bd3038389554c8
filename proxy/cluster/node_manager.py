"""Follows this node's Node: what the rules need of it, and whether they still fit it."""

import logging
import threading
from collections.abc import Callable

from msgspec.structs import replace

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Key, Node
from proxy.net import format_address

log = logging.getLogger(__name__)

_AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


class NodeManager:
    """Once `settle` has returned, a new zone goes to `on_zone`, and worse news to `on_outdated`."""

    def __init__(
        self,
        name: str,
        needs_pod_cidrs: bool,
        on_zone: Callable[[str], None],
        on_outdated: Callable[[str], None],
    ) -> None:
        self._name = name
        self._needs_pod_cidrs = needs_pod_cidrs
        self._on_zone = on_zone
        self._on_outdated = on_outdated
        self._news = threading.Condition()
        self._is_listed = False
        self._node: Node | None = None
        self._settled: NodeFacts | None = None

    @property
    def is_eligible(self) -> bool:
        """Whether load balancers should send traffic here."""
        node = self._node
        if node is None or node.metadata.deletion_timestamp:
            return False
        return all(taint.key != _AUTOSCALER_TAINT for taint in node.spec.taints)

    def deliver(self, changed: dict[Key, Node | None]) -> None:
        with self._news:
            before, self._node = self._node, changed.get(self._name, self._node)
            self._is_listed = True
            self._news.notify_all()
            if self._settled is None:
                return
            if self._node is not None:
                self._compare(self._settled, NodeFacts.of(self._node))
            elif before is not None:
                self._on_outdated("the Node was deleted")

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
            self._settled = self._facts()
            return self._settled

    def _facts(self) -> NodeFacts:
        return NodeFacts.of(self._node) if self._node else NodeFacts(self._name)

    def _wait_for(self, what: str, is_known: Callable[[], bool], seconds: float) -> bool:
        if not is_known():
            log.info("Waiting for the Node", extra={"node": self._name, "needs": what})
        return self._news.wait_for(is_known, seconds)

    def _compare(self, settled: NodeFacts, now: NodeFacts) -> None:
        if now.ips != settled.ips:
            old, new = (", ".join(map(format_address, facts.ips)) for facts in (settled, now))
            self._on_outdated(f"the node's IPs changed from [{old}] to [{new}]")
        elif self._needs_pod_cidrs and now.pod_cidrs != settled.pod_cidrs:
            old, new = (", ".join(map(str, facts.pod_cidrs)) for facts in (settled, now))
            self._on_outdated(f"the node's podCIDRs changed from [{old}] to [{new}]")
        elif now.zone != settled.zone:
            self._settled = replace(settled, zone=now.zone)
            self._on_zone(now.zone)
