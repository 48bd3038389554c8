"""Clears the tracked flows that would keep a client from the endpoints that are there now.

Only a flow's first packet meets the rules. So a UDP client that keeps its socket, or a TCP client
that keeps retrying from one port, goes wherever that packet went until its flow is cleared.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from proxy.cluster.backoff import Backoff
from proxy.cluster.objects import Key
from proxy.conntrack.frontends import Frontends
from proxy.conntrack.handshakes import abandon
from proxy.conntrack.pace import Pace
from proxy.kernel.api import Kernel
from proxy.kernel.conntrack.api import Flow
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, Transport, is_loopback
from proxy.plan.model import NodePlan, Place, Plan

log = logging.getLogger(__name__)

_UDP, _TCP = Transport.UDP, Transport.TCP
# Each filtered dump makes the kernel walk its whole table; past this many, one dump is cheaper.
_MAX_FILTERED_DUMPS = {_UDP: 8, _TCP: 1}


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
        self._frontends = {protocol: Frontends(protocol) for protocol in (_UDP, _TCP)}
        self._suspects: dict[Transport, set[Place]] = {_UDP: set(), _TCP: set()}
        self._news = threading.Condition()
        # TCP Services change all the time, and seldom leave a flow stuck.
        self._tcp_pace = Pace()

    def note(self, plan: Plan, changed: Collection[Key], recheck_all: bool = False) -> None:
        """Take in the Services whose rules are now in the kernel.

        `recheck_all` is for when the rules were missing for a while, so that flows may have
        started without them.
        """
        with self._news:
            recheck_all |= plan.node != self._node
            self._node = plan.node
            for protocol, frontends in self._frontends.items():
                self._suspect(protocol, frontends.update(plan, changed))
                if recheck_all:
                    self._suspect(protocol, frontends.places)

    def inherit(self, udp_frontends: Collection[Place]) -> None:
        """Take in what an earlier proxy's rules served, once those rules are gone."""
        with self._news:
            served = self._frontends[_UDP].places
            self._suspect(_UDP, [place for place in udp_frontends if place not in served])

    def run(self) -> None:
        backoff = Backoff(first=1, longest=30)
        while True:
            protocols = self._wait_for_work()
            try:
                self.run_pass(protocols)
                backoff.reset()
            except OSError as error:
                log.error("Can't clear stale flows", extra={"err": str(error)})
                time.sleep(backoff.next_delay())

    def run_pass(self, protocols: Iterable[Transport] = (_UDP, _TCP)) -> int:
        """Clear what has gone stale since the last pass that succeeded, and return how many."""
        return sum(self._clear(protocol) for protocol in protocols if self._suspects[protocol])

    def _suspect(self, protocol: Transport, places: Collection[Place]) -> None:
        if places and not self._suspects[protocol]:
            self._news.notify()
        self._suspects[protocol].update(places)

    def _wait_for_work(self) -> list[Transport]:
        with self._news:
            while True:
                rest = self._tcp_pace.due_at - time.monotonic()
                allowed = [_UDP] if rest > 0 else [_UDP, _TCP]
                if any(self._suspects[protocol] for protocol in allowed):
                    return allowed
                self._news.wait(rest if self._suspects[_TCP] else None)

    def _clear(self, protocol: Transport) -> int:
        with self._news:
            suspects, self._suspects[protocol] = self._suspects[protocol], set()
        try:
            stale = self._stale_flows(protocol, suspects)
            return self._delete(stale) if protocol is _UDP else self._abandon_handshakes(stale)
        except OSError:
            with self._news:
                self._suspects[protocol] |= suspects
            raise

    def _delete(self, stale: Iterable[Flow]) -> int:
        started = time.monotonic()
        count = sum(map(self._kernel.conntrack.delete, stale))
        self._on_pass(time.monotonic() - started, count)
        return count

    def _abandon_handshakes(self, stale: Iterable[Flow]) -> int:
        started = time.thread_time()
        count = sum(abandon(self._kernel.conntrack, flow) for flow in stale)
        self._tcp_pace.spend(time.thread_time() - started, time.monotonic())
        if count:
            fields = {"ipFamily": self._family, "flows": count}
            log.log(logging.INFO - 2, "Cleared unanswered TCP flows", extra=fields)
        return count

    def _stale_flows(self, protocol: Transport, suspects: set[Place]) -> Iterator[Flow]:
        frontends = self._frontends[protocol]
        node_addresses = self._node_port_addresses()
        for address, port in _searches(suspects, self._family, _MAX_FILTERED_DUMPS[protocol]):
            for flow in self._kernel.conntrack.flows(
                self._family, protocol, port, address, only_opening=protocol is _TCP, among=suspects
            ):
                place = flow.original.destination, flow.original.destination_port
                # In the order in which the rules try them.
                places = [place, (None, place[1])] if place[0] in node_addresses else [place]
                if not suspects.isdisjoint(places) and frontends.is_stale(flow, places):
                    yield flow

    def _node_port_addresses(self) -> set[Address]:
        node = self._node
        assert node is not None
        if node.node_port_addresses is not None:
            return set(node.node_port_addresses)
        addresses = [each.address for each in self._kernel.links.addresses(without=IPVS_DEVICE)]
        return {each for each in addresses if node.loopback_node_ports or not is_loopback(each)}


def _searches(suspects: set[Place], family: Family, most: int) -> Collection[Place]:
    """The narrowest filters that the kernel can apply, of which no two let the same flow pass."""
    if family is Family.IPV4 and len(suspects) <= most:
        return [(ip, port) for ip, port in suspects if ip is None or (None, port) not in suspects]
    ports = {port for _, port in suspects}
    return [(None, port) for port in ports] if len(ports) <= most else [(None, 0)]
