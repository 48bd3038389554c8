"""Deletes the tracked UDP flows that lead to an endpoint which is no longer there.

A UDP client that keeps its socket keeps its flow alive, and with it the endpoint that its first
packet was sent to. No rule is consulted again until the flow is deleted.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

from proxy.cluster.backoff import Backoff
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.conntrack.api import Flow
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, Transport, is_loopback
from proxy.plan.model import NodePlan, Plan, ServicePlan

log = logging.getLogger(__name__)

_Listener: TypeAlias = tuple[Address | None, int]  # a NodePort has no address
_Serving: TypeAlias = frozenset[tuple[Address, int]]

# Each filtered dump makes the kernel walk its whole table; past this many, one dump is cheaper.
_MAX_FILTERED_DUMPS = 8


class FlowReconciler:
    """`note` is quick and belongs on the sync thread; `run` searches the table, on another."""

    def __init__(
        self,
        kernel: Kernel,
        family: Family,
        on_pass: Callable[[float, int], None] = lambda seconds, deleted: None,
    ) -> None:
        self._kernel = kernel
        self._family = family
        self._on_pass = on_pass
        self._node: NodePlan | None = None
        self._by_service: dict[Key, dict[_Listener, _Serving]] = {}
        self._serving: dict[_Listener, _Serving] = {}
        self._suspects: set[_Listener] = set()
        self._news = threading.Condition()

    def note(self, plan: Plan, changed: Collection[Key], recheck_all: bool = False) -> None:
        """Take in the Services whose rules are now in the kernel.

        `recheck_all` is for when the rules were missing for a while, so that flows may have
        started without them.
        """
        before: dict[_Listener, _Serving] = {}
        after: dict[_Listener, _Serving] = {}
        for key in changed:
            before |= self._by_service.pop(key, {})
            if listeners := _udp_listeners(plan.services.get(key)):
                self._by_service[key] = listeners
                after |= listeners
        with self._news:
            recheck_all |= plan.node != self._node
            self._node = plan.node
            self._serving.update(after)
            for listener in before.keys() - after.keys():
                del self._serving[listener]
                self._suspects.add(listener)
            self._suspects.update(
                listener
                for listener, serving in after.items()
                if not before.get(listener) or not before[listener] <= serving
            )
            if recheck_all:
                self._suspects.update(self._serving)
            if self._suspects:
                self._news.notify()

    def run(self) -> None:
        backoff = Backoff(first=1, longest=30)
        while True:
            with self._news:
                self._news.wait_for(lambda: self._suspects)
            try:
                self.run_pass()
                backoff.reset()
            except OSError as error:
                log.error("Can't clear stale UDP flows", extra={"err": str(error)})
                time.sleep(backoff.next_delay())

    def run_pass(self) -> int:
        """Delete what has gone stale since the last pass that succeeded, and return how many."""
        with self._news:
            suspects, self._suspects = self._suspects, set()
        if not suspects:
            return 0
        started = time.monotonic()
        try:
            deleted = sum(map(self._kernel.conntrack.delete, self._stale_flows(suspects)))
        except OSError:
            with self._news:
                self._suspects |= suspects
            raise
        self._on_pass(time.monotonic() - started, deleted)
        return deleted

    def _stale_flows(self, suspects: set[_Listener]) -> Iterator[Flow]:
        has_node_ports = any(address is None for address, _ in suspects)
        node_addresses = self._node_port_addresses() if has_node_ports else set()
        searches = suspects if len(suspects) <= _MAX_FILTERED_DUMPS else [(None, 0)]
        for address, port in searches:
            for flow in self._kernel.conntrack.flows(self._family, Transport.UDP, port, address):
                destination = flow.original.destination
                listener: _Listener = destination, flow.original.destination_port
                is_frontend = listener in self._serving or listener in suspects
                if destination in node_addresses and not is_frontend:
                    listener = None, listener[1]
                if listener in suspects and self._is_stale(flow, listener):
                    yield flow

    def _is_stale(self, flow: Flow, listener: _Listener) -> bool:
        endpoint = flow.reply.source, flow.reply.source_port
        serving = self._serving.get(listener)
        if serving is None:
            # The frontend is gone, and flows that were never translated are none of our business.
            return endpoint != (flow.original.destination, flow.original.destination_port)
        return endpoint not in serving

    def _node_port_addresses(self) -> set[Address]:
        node = self._node
        assert node is not None
        if node.node_port_addresses is not None:
            return set(node.node_port_addresses)
        addresses = [each.address for each in self._kernel.links.addresses(without=IPVS_DEVICE)]
        return {each for each in addresses if node.loopback_node_ports or not is_loopback(each)}


def _udp_listeners(service: ServicePlan | None) -> dict[_Listener, _Serving]:
    listeners: dict[_Listener, _Serving] = {}
    for port in service.ports if service else ():
        if port.protocol is Transport.UDP:
            serving = frozenset([(each.address, each.port) for each in port.serving])
            listeners |= {(frontend.address, frontend.port): serving for frontend in port.frontends}
    return listeners
