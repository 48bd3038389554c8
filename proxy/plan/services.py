"""Reads a Service into what it asks for in each family, leaving out what is malformed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from proxy.cluster.objects import Key, Service, ServicePort
from proxy.net import (
    TRANSPORTS,
    Address,
    Cidr,
    Family,
    Transport,
    family_of,
    is_loopback,
    is_unicast,
    parse_address,
)
from proxy.plan.annotations import Extras, read_extras
from proxy.plan.capabilities import Capabilities, Feature
from proxy.plan.model import FrontendKind, PortRange
from proxy.plan.problems import UNSUPPORTED, Problem

# Of one Service: its ports, times its external addresses and their source ranges. An object that
# fits in etcd can ask for a billion, which would exhaust every node's memory.
MAX_EXTERNAL_ENTRIES = 250_000

_DEFAULT_AFFINITY_SECONDS = 10800
_MAX_AFFINITY_SECONDS = 86400
_WITHOUT = {
    Feature.AFFINITY: "each connection may reach a different endpoint",
    Feature.SOURCE_RANGES: "it lets in any client that the load balancer itself lets in",
    Feature.SCTP: "the port is not served",
    Feature.AFFINITY_TIMEOUT: "a client keeps its endpoint until the endpoints change",
    Feature.MIXED_PORTS: "only the endpoints with the commonest port get connections",
    Feature.DIRECT_RETURN: "connections are masqueraded, and may go to any node's endpoints",
    Feature.HOST_ENDPOINTS: "such an endpoint gets no connections through this node",
}


class Listener(NamedTuple):
    """What a frontend occupies. A NodePort has no address, and port ranges have the port 0."""

    address: Address | None
    protocol: Transport
    port: int


class PortRequest(Struct, frozen=True, gc=False):
    name: str
    protocol: Transport
    listeners: dict[Listener, FrontendKind]
    ranges: tuple[PortRange, ...] = ()


class Request(Struct, frozen=True, gc=False):
    """One family of a Service, before its endpoints and its rivals are known."""

    key: Key
    created: str
    cluster_ip: Address
    ports: tuple[PortRequest, ...]
    source_ranges: tuple[Cidr, ...]
    internal_policy_local: bool
    external_policy_local: bool
    affinity_seconds: int
    health_check_node_port: int
    extras: Extras
    preserves_destination: bool = False
    may_modify: bool = True


def unsupported(key: Key, feature: Feature, field: str) -> Problem:
    message = f"this node's proxy mode has no {feature}, so {_WITHOUT[feature]}"
    return Problem("Service", key, field, message, UNSUPPORTED)


def read_service(
    key: Key, service: Service, capabilities: Capabilities
) -> tuple[dict[Family, Request], list[Problem]]:
    spec = service.spec
    if service.is_excluded or spec.type == "ExternalName" or spec.cluster_ip == "None":
        return {}, []
    reader = _Reader(key, service, capabilities)
    return reader.requests(), reader.problems


def _ports_for_ranges(extras: Extras) -> list[tuple[ServicePort, int]]:
    """One for each protocol. No declared port has such a name, which has capitals."""
    protocols = dict.fromkeys(protocol.name for protocol, _ in extras.port_ranges)
    return [(ServicePort(f"{each}-ranges", each), 0) for each in protocols]


def _keeps_some_out(ranges: list[Cidr], external: dict[Address, FrontendKind]) -> bool:
    guarded = {each.family for each in ranges} - {each.family for each in ranges if not each.length}
    balancers = (each for each, kind in external.items() if kind is FrontendKind.LOAD_BALANCER)
    return not guarded.isdisjoint(map(family_of, balancers))


class _Reader:
    def __init__(self, key: Key, service: Service, capabilities: Capabilities) -> None:
        self.problems: list[Problem] = []
        self._refused = capabilities.refuses
        self._extras = read_extras(service, capabilities.extras, self.problems)
        self._service = service
        self._spec = service.spec
        self._key = key
        self._cluster_ips: dict[Family, Address] = {}

    def requests(self) -> dict[Family, Request]:
        self._read_cluster_ips()
        if not self._cluster_ips:
            return {}
        spec = self._spec
        ports, external = self._ports(), self._external_addresses()
        if self._extras.port_ranges:
            ports += _ports_for_ranges(self._extras)
        ranges = list(self._source_ranges()) if spec.load_balancer_source_ranges else []
        is_guarded = ranges and _keeps_some_out(ranges, external)
        if is_guarded and self._refuses(Feature.SOURCE_RANGES, "spec.loadBalancerSourceRanges"):
            ranges = []
        if external and not self._fits(len(ports), external, len(ranges)):
            external = {}
        affinity_seconds, health_port = self._affinity_seconds(), self._health_check_node_port()
        notes = self._service.metadata.annotations
        is_local = spec.external_traffic_policy == "Local"
        preserves = notes.preserve_destination == "true"
        field = "spec.externalTrafficPolicy" if is_local else "metadata.annotations"
        if (is_local or preserves) and self._refuses(Feature.DIRECT_RETURN, field):
            is_local = preserves = False
        return {
            family: Request(
                self._key,
                self._service.metadata.creation_timestamp or "",
                cluster_ip,
                self._port_requests(ports, cluster_ip, external),
                tuple([cidr for cidr in ranges if cidr.family is family]) if ranges else (),
                spec.internal_traffic_policy == "Local",
                is_local,
                affinity_seconds,
                health_port,
                self._extras,
                preserves,
                (notes.win_proxy_optimization or "").lower() != "disabled",
            )
            for family, cluster_ip in self._cluster_ips.items()
        }

    def _skip(self, field: str, reason: str) -> None:
        self.problems.append(Problem("Service", self._key, field, reason))

    def _refuses(self, feature: Feature, field: str) -> bool:
        if feature in self._refused:
            self.problems.append(unsupported(self._key, feature, field))
        return feature in self._refused

    def _address(self, field: str, text: str) -> Address | None:
        try:
            address = parse_address(text)
        except ValueError as error:
            self._skip(field, str(error))
            return None
        # A rule for one of these would capture the node's own traffic, and IPVS can't bind them.
        if is_loopback(address) or not is_unicast(address):
            self._skip(field, f"{text!r} can't be a Service's address")
            return None
        return address

    def _has_family(self, family: Family, field: str, text: str) -> bool:
        if family not in self._cluster_ips:
            self._skip(field, f"{text!r} is {family}, and the Service has no {family} ClusterIP")
        return family in self._cluster_ips

    def _read_cluster_ips(self) -> None:
        spec = self._spec
        field = "spec.clusterIPs" if spec.cluster_ips else "spec.clusterIP"
        for text in spec.cluster_ips or (spec.cluster_ip,):
            if text in ("", "None") or not (address := self._address(field, text)):
                continue
            family = family_of(address)
            if self._cluster_ips.setdefault(family, address) != address:
                self._skip(field, f"{text!r} is a second {family} address")

    def _external_addresses(self) -> dict[Address, FrontendKind]:
        found: dict[Address, FrontendKind] = {}
        ingress = self._service.status.load_balancer.ingress
        if ingress and self._spec.type == "LoadBalancer":
            # A balancer in Proxy mode wants to see the traffic itself.
            texts = [entry.ip for entry in ingress if entry.ip and entry.ip_mode != "Proxy"]
            for address in self._addresses("status.loadBalancer.ingress", texts):
                found[address] = FrontendKind.LOAD_BALANCER
        if self._spec.external_ips:
            for address in self._addresses("spec.externalIPs", self._spec.external_ips):
                found.setdefault(address, FrontendKind.EXTERNAL_IP)
        return found

    def _addresses(self, field: str, texts: Iterable[str]) -> Iterator[Address]:
        for text in texts:
            address = self._address(field, text)
            if address and self._has_family(family_of(address), field, text):
                yield address

    def _source_ranges(self) -> Iterator[Cidr]:
        field = "spec.loadBalancerSourceRanges"
        for text in self._spec.load_balancer_source_ranges:
            try:
                cidr = Cidr.parse(text)
            except ValueError as error:
                self._skip(field, str(error))
                continue
            if self._has_family(cidr.family, field, text):
                yield cidr

    def _fits(self, ports: int, external: dict[Address, FrontendKind], ranges: int) -> bool:
        balancers = sum(kind is FrontendKind.LOAD_BALANCER for kind in external.values())
        # Where there are ranges, each balancer's address may become one too.
        sources = ranges + balancers if ranges else 0
        entries = ports * (len(external) + balancers * sources)
        if entries > MAX_EXTERNAL_ENTRIES:
            reason = (
                f"these ports, on every external address and for every source range, come to"
                f" {entries} entries; the limit is {MAX_EXTERNAL_ENTRIES}, so no external address"
                " is served"
            )
            self._skip("spec.ports", reason)
        return entries <= MAX_EXTERNAL_ENTRIES

    def _is_port(self, field: str, number: int) -> bool:
        if not 0 < number < 65536:
            self._skip(field, f"{number} is not a port number")
            return False
        return True

    def _ports(self) -> list[tuple[ServicePort, int]]:
        """The usable ports, each with its NodePort or 0."""
        ports: dict[str, tuple[ServicePort, int]] = {}
        for index, port in enumerate(self._spec.ports):
            field = f"spec.ports[{index}]"
            if port.protocol not in TRANSPORTS:
                self._skip(f"{field}.protocol", f"{port.protocol!r} is not TCP, UDP or SCTP")
            elif port.protocol == "SCTP" and self._refuses(Feature.SCTP, f"{field}.protocol"):
                continue
            elif port.name in ports:
                self._skip(f"{field}.name", f"an earlier port is also named {port.name!r}")
            elif self._is_port(f"{field}.port", port.port):
                is_usable = port.node_port and self._is_port(f"{field}.nodePort", port.node_port)
                ports[port.name] = port, port.node_port if is_usable else 0
        return list(ports.values())

    def _port_requests(
        self,
        ports: list[tuple[ServicePort, int]],
        cluster_ip: Address,
        external: dict[Address, FrontendKind],
    ) -> tuple[PortRequest, ...]:
        requests = []
        for port, node_port in ports:
            protocol = TRANSPORTS[port.protocol]
            listeners = {Listener(cluster_ip, protocol, port.port): FrontendKind.CLUSTER_IP}
            for address, kind in external.items():
                if len(address) == len(cluster_ip):
                    listeners.setdefault(Listener(address, protocol, port.port), kind)
            if node_port:
                listeners[Listener(None, protocol, node_port)] = FrontendKind.NODE_PORT
            ranges = () if port.port else self._extras.ranges_of(protocol)
            requests.append(PortRequest(port.name, protocol, listeners, ranges))
        return tuple(requests)

    def _affinity_seconds(self) -> int:
        if self._spec.session_affinity != "ClientIP":
            return 0
        if self._refuses(Feature.AFFINITY, "spec.sessionAffinity"):
            return 0
        seconds = self._spec.session_affinity_config.client_ip.timeout_seconds
        field = "spec.sessionAffinityConfig.clientIP.timeoutSeconds"
        if seconds is not None and not 0 < seconds <= _MAX_AFFINITY_SECONDS:
            self._skip(field, f"{seconds} is not between 1 and {_MAX_AFFINITY_SECONDS}")
            seconds = None
        # The API server fills the default in, so only another value shows that its owner cares.
        if seconds not in (None, _DEFAULT_AFFINITY_SECONDS):
            self._refuses(Feature.AFFINITY_TIMEOUT, field)
        return seconds or _DEFAULT_AFFINITY_SECONDS

    def _health_check_node_port(self) -> int:
        spec = self._spec
        port = spec.health_check_node_port
        is_wanted = port and spec.type == "LoadBalancer" and spec.external_traffic_policy == "Local"
        return port if is_wanted and self._is_port("spec.healthCheckNodePort", port) else 0
