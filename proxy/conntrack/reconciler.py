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
from proxy.conntrack.frontends import Frontends, Stray
from proxy.conntrack.handshakes import abandon
from proxy.kernel.api import Kernel
from proxy.kernel.conntrack.api import Flow
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, is_loopback
from proxy.pace import Pace
from proxy.plan.model import NodePlan, Place, Plan, ServicePlan

log = logging.getLogger(__name__)

# Each filtered dump makes the kernel walk its whole table; past this many, one dump is cheaper.
_MAX_FILTERED_DUMPS = {Stray.DATAGRAMS: 8, Stray.HANDSHAKES: 1, Stray.CONNECTIONS: 8}

# A stale flow, and the frontends that may have it. For CONNECTIONS, that is exactly one.
_Found = tuple[Flow, list[Place]]


class FlowReconciler:
    """`note` is quick and belongs on the sync thread; `run` searches the table, on another."""

    def __init__(
        self,
        kernel: Kernel,
        family: Family,
        on_pass: Callable[[float, int], None] = lambda seconds, deleted: None,
        on_busy: Callable[[bool], None] = lambda is_busy: None,
        is_live: Callable[[Key, Address], bool] = lambda service, cluster_ip: True,
    ) -> None:
        """`is_live` asks the API server whether a Service still exists, and may raise OSError."""
        self._kernel = kernel
        self._family = family
        self._on_pass = on_pass
        self._on_busy = on_busy
        self._is_live = is_live
        self._node: NodePlan | None = None
        self._frontends = {kind: Frontends(kind) for kind in Stray}
        self._suspects: dict[Stray, set[Place]] = {kind: set() for kind in Stray}
        self._news = threading.Condition()
        # TCP Services change all the time, and seldom leave a flow stuck.
        self._tcp_pace = Pace(share=1 / 500, shortest_rest=1, longest_rest=30)

    def note(self, plan: Plan, changed: Collection[Key], recheck_all: bool = False) -> None:
        """Take in the Services whose rules are now in the kernel.

        `recheck_all` is for when the rules were missing for a while, so that flows may have
        started without them.
        """
        with self._news:
            recheck_all |= plan.node != self._node
            self._node = plan.node
            for kind, frontends in self._frontends.items():
                self._suspect(kind, frontends.update(plan, changed))
                if recheck_all:
                    self._suspect(kind, frontends.places)

    def inherit(self, udp_frontends: Collection[Place]) -> None:
        """Take in what an earlier proxy's rules served, once those rules are gone."""
        with self._news:
            served = self._frontends[Stray.DATAGRAMS].places
            self._suspect(
                Stray.DATAGRAMS, [place for place in udp_frontends if place not in served]
            )

    def run(self) -> None:
        backoff = Backoff(first=1, longest=30)
        while True:
            kinds = self._wait_for_work()
            try:
                self.run_pass(kinds)
                backoff.reset()
            except OSError as error:
                log.error("Can't clear stale flows", extra={"err": str(error)})
                time.sleep(backoff.next_delay())

    def run_pass(self, kinds: Iterable[Stray] = Stray) -> int:
        """Clear what has gone stale since the last pass that succeeded, and return how many."""
        return sum(self._clear(kind) for kind in kinds if self._suspects[kind])

    def _suspect(self, kind: Stray, places: Collection[Place]) -> None:
        if places and not self._suspects[kind]:
            self._news.notify()
        self._suspects[kind].update(places)

    def _wait_for_work(self) -> list[Stray]:
        with self._news:
            while True:
                rest = self._tcp_pace.due_at - time.monotonic()
                allowed = [kind for kind in Stray if rest <= 0 or kind is not Stray.HANDSHAKES]
                if any(self._suspects[kind] for kind in allowed):
                    self._on_busy(True)
                    return allowed
                self._on_busy(False)
                self._news.wait(rest if self._suspects[Stray.HANDSHAKES] else None)

    def _clear(self, kind: Stray) -> int:
        with self._news:
            suspects, self._suspects[kind] = self._suspects[kind], set()
            doubted = dict(self._frontends[kind].doubted)
        try:
            found = self._stale_flows(kind, suspects)
            if kind is Stray.CONNECTIONS:
                found = self._of_live_services(found, doubted)
            stale = (flow for flow, _ in found)
            return (self._abandon_handshakes if kind is Stray.HANDSHAKES else self._delete)(stale)
        except OSError:
            with self._news:
                self._suspects[kind] |= suspects
            raise

    def _of_live_services(
        self, found: Iterable[_Found], doubted_before: dict[Place, ServicePlan]
    ) -> Iterator[_Found]:
        """A Service that is deleted keeps its connections, whichever watch is ahead."""
        frontends = self._frontends[Stray.CONNECTIONS]
        # The search comes first: an answer says nothing of slices that go after it.
        found = list(found)
        with self._news:
            doubted = dict(frontends.doubted)
        owners = {doubted[at].key: doubted[at] for _, (at,) in found if at in doubted}
        deleted = {key for key, service in owners.items() if self._is_deleted(service)}
        spared = {place for place, service in doubted.items() if service.key in deleted}
        with self._news:
            for place, service in doubted_before.items():
                if place not in spared and frontends.doubted.get(place) is service:
                    del frontends.doubted[place]
        for flow, places in found:
            # Judged again, since the watches went on meanwhile.
            if spared.isdisjoint(places) and frontends.is_stale(flow, places):
                yield flow, places

    def _is_deleted(self, service: ServicePlan) -> bool:
        try:
            return not self._is_live(service.key, service.cluster_ip)
        except OSError as error:
            # Trying again would hold up UDP flows for as long as the API server is away.
            fields = {"service": service.key, "err": str(error)}
            log.warning("Closing connections although their Service may have gone", extra=fields)
            return False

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

    def _stale_flows(self, kind: Stray, suspects: set[Place]) -> Iterator[_Found]:
        frontends = self._frontends[kind]
        node_addresses = self._node_port_addresses()
        for address, port in _searches(suspects, self._family, _MAX_FILTERED_DUMPS[kind]):
            for flow in self._kernel.conntrack.flows(
                self._family,
                kind.protocol,
                port,
                address,
                only_opening=kind is Stray.HANDSHAKES,
                among=suspects,
            ):
                place = flow.original.destination, flow.original.destination_port
                # In the order in which the rules try them.
                places: list[Place] = [place]
                if place[0] in node_addresses:
                    places.append((None, place[1]))
                places.append((place[0], 0))
                if kind is Stray.CONNECTIONS:
                    # Those know only the Services that ask, and another may come first.
                    every = self._frontends[Stray.HANDSHAKES].places
                    places = [each for each in places if each in every][:1]
                if not suspects.isdisjoint(places) and frontends.is_stale(flow, places):
                    yield flow, places

    def _node_port_addresses(self) -> set[Address]:
        node = self._node
        assert node is not None
        if node.node_port_addresses is not None:
            return set(node.node_port_addresses)
        addresses = [each.address for each in self._kernel.links.addresses(without=IPVS_DEVICE)]
        return {each for each in addresses if node.loopback_node_ports or not is_loopback(each)}


def _searches(suspects: set[Place], family: Family, most: int) -> Collection[Place]:
    """The narrowest filters that the kernel can apply, of which no two let the same flow pass."""
    ports = {port for _, port in suspects}
    if family is Family.IPV4 and len(suspects) <= most and (0 not in ports or len(suspects) == 1):
        return [(ip, port) for ip, port in suspects if ip is None or (None, port) not in suspects]
    return (
        [(None, port) for port in ports] if len(ports) <= most and 0 not in ports else [(None, 0)]
    )
