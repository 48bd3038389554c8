"""Where the proxy sends a connection, before policy has its say.

The oracle answers many times faster than a walk, which is left the cases that it doesn't cover.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from proxy.net import Address, parse_address
from proxy.settings import Settings
from simulator.model.cluster import Cluster
from simulator.model.outcome import Probe, Sender, Verdict
from simulator.model.pods import Pod
from simulator.model.systems import windows_nodes
from simulator.reach.targets import Target, endpoints_behind
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.endpoints import any_usable
from simulator.verify.oracle.predict import Ending, Oracle

if TYPE_CHECKING:
    from simulator.running.simulation import Simulation

NO_ENDPOINTS = "the input has no ready endpoint for it"
_SOURCE_RANGES = "the client is outside loadBalancerSourceRanges"
_REPLY_LOST = "the request is not masqueraded, so the reply is lost"
_NO_NODE_PORT = "the NodePort does not answer on the node's address"


class Leg(NamedTuple):
    """One way for a connection to go."""

    address: Address = b""
    port: int = 0
    # What the source is masqueraded to, if it is.
    masquerade: Address | None = None
    # Whether it ends on the node that picked the endpoint. It is set only where that matters.
    stays_on_node: bool = False
    # Why the proxy doesn't deliver it, if it doesn't.
    failure: str = ""


Shares: TypeAlias = Iterator[tuple[Leg, float]]


class _Start(NamedTuple):
    source: Address
    # The node that picks the endpoint.
    node: str
    is_on_host: bool = False


class Legs:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._inputs = cluster, settings
        self._oracle = Oracle(cluster, settings)
        self.catalog = self._oracle.catalog
        self._sites = self.catalog.sites
        # In IPVS mode every node takes each Service address, even one that is another node's.
        self._are_nodes_confused = self._oracle.traits.binds_service_addresses and any(
            address in self._sites.node_by_address for address in self.catalog.addresses
        )
        # Only a walk tells why a Windows node left a packet alone.
        self._has_windows = bool(windows_nodes(cluster, settings))
        self._is_walked: dict[Target, bool] = {}

    def from_pod(self, pod: Pod, target: Target) -> Shares:
        """To the ClusterIP of each family that the pod has, or else to each of the sockets."""
        inner = [(f.address, f.port) for f in target.frontends if f.kind is Kind.CLUSTER_IP]
        if not target.frontends and not target.sockets:
            yield Leg(failure=NO_ENDPOINTS), 1
        for own in pod.addresses:
            start = _Start(own, pod.node, pod.host_network)
            for address, port in inner or target.sockets:
                if address and len(address) == len(own):
                    probe = Probe(Sender(pod.key), address, port, target.protocol)
                    yield from self._follow(probe, start, target)

    def from_outside(self, probe: Probe, client: Address, target: Target) -> Shares:
        node = self._sites.node_by_address.get(probe.address) or probe.sender.via or ""
        return self._follow(probe, _Start(client, node), target)

    @cached_property
    def _simulation(self) -> "Simulation":
        from simulator.running.simulation import Simulation

        return Simulation(*self._inputs)

    def _follow(self, probe: Probe, start: _Start, target: Target) -> Shares:
        if target not in self._is_walked:
            is_undefined = any(self.catalog.why_undefined(each.offer) for each in target.frontends)
            self._is_walked[target] = is_undefined or self._are_nodes_confused or self._has_windows
        if self._is_walked[target]:
            for each in self._simulation.trace(probe):
                leg = self._delivery(each.destination, each.source, start)
                yield leg or Leg(failure=each.reason), each.probability
        elif not target.frontends:
            yield self._leg(probe.address, probe.port, None, start), 1
        else:
            for ending, share in self._oracle.predict(probe).items():
                leg = self._delivery(ending.destination, ending.source, start)
                yield leg or Leg(failure=self._failure(probe, start.source, ending, target)), share

    def _delivery(self, destination: str | None, source: str | None, start: _Start) -> Leg | None:
        if destination is None:
            return None
        host, _, port = destination.rpartition(":")
        seen = parse_address(source) if source else start.source
        masquerade = None if seen == start.source else seen
        return self._leg(parse_address(host.strip("[]")), int(port), masquerade, start)

    def _leg(self, address: Address, port: int, masquerade: Address | None, start: _Start) -> Leg:
        if pod := self._sites.pod_by_address.get(address):
            stays = pod.node == start.node and bool(masquerade or start.is_on_host)
        else:
            stays = self._sites.node_by_address.get(address) == start.node
        return Leg(address, port, masquerade, stays)

    def _failure(self, probe: Probe, source: Address, ending: Ending, target: Target) -> str:
        spot = probe.address, probe.protocol, probe.port
        frontend = self.catalog.at(*spot) or self.catalog.in_range(*spot)
        if ending.is_reply_lost:
            return _REPLY_LOST
        if ending.verdict is not Verdict.DROPPED:
            is_served = any_usable(endpoints_behind(target))
            return _NO_NODE_PORT if frontend is None and is_served else NO_ENDPOINTS
        if frontend and frontend.kind is Kind.LOAD_BALANCER:
            ranges = frontend.offer.source_ranges
            if ranges and not any(source in cidr for cidr in ranges):
                return _SOURCE_RANGES
        side = "internal" if frontend and frontend.kind is Kind.CLUSTER_IP else "external"
        return f"{side}TrafficPolicy is Local, and the node has no endpoint"
