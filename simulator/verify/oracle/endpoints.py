"""A Service port's endpoints, and which of them a node may use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import EndpointSlice, Hints, ServicePort, SliceEndpoint
from proxy.net import Address, Family, family_of, format_host_port, parse_address
from simulator.verify.oracle.annotations import NOTHING, Asks
from simulator.verify.oracle.sites import NodeSite, parsed


class Endpoint(Struct, frozen=True, kw_only=True, gc=False):
    address: Address
    port: int
    text: str
    node: str | None
    is_ready: bool
    is_serving: bool
    is_terminating: bool
    hinted_nodes: frozenset[str]
    hinted_zones: frozenset[str]
    # The first pattern of the Service's split that takes its pod.
    group: str | None = None
    # Another copy is just as alive but says something else, and a proxy may believe either.
    is_disputed: bool = False

    @property
    def liveliness(self) -> tuple[bool, ...]:
        return not self.is_terminating, self.is_ready, self.is_serving


def endpoints_of(
    service_port: ServicePort,
    family: Family,
    slices: Iterable[EndpointSlice],
    asks: Asks = NOTHING,
    is_in_range: bool = False,
) -> tuple[Endpoint, ...]:
    """Once each. Of an endpoint's copies, the one that is most alive counts."""
    copies = [
        endpoint
        for endpoint_slice in slices
        if endpoint_slice.address_type == family
        for port in ([service_port.port] if is_in_range else _ports(endpoint_slice, service_port))
        for endpoint in _listed(endpoint_slice, port, asks)
        if family_of(endpoint.address) is family
    ]
    best: dict[str, Endpoint] = {}
    for copy in sorted(copies, key=lambda copy: copy.liveliness, reverse=True):
        kept = best.setdefault(copy.text, copy)
        if kept != copy and kept.liveliness == copy.liveliness:
            best[copy.text] = replace(kept, is_disputed=True)
    return tuple(best.values())


def cluster_pool(endpoints: Sequence[Endpoint], node: NodeSite, node_hints: bool) -> list[Endpoint]:
    ready = [endpoint for endpoint in endpoints if endpoint.is_ready]
    if not ready:
        return _draining(endpoints)
    on_node = [endpoint for endpoint in ready if node.name in endpoint.hinted_nodes]
    if node_hints and on_node and all(endpoint.hinted_nodes for endpoint in ready):
        return on_node
    in_zone = [endpoint for endpoint in ready if node.zone in endpoint.hinted_zones]
    if node.zone and in_zone and all(endpoint.hinted_zones for endpoint in ready):
        return in_zone
    return ready


def local_pool(endpoints: Sequence[Endpoint], node: str) -> list[Endpoint]:
    local = [endpoint for endpoint in endpoints if endpoint.node == node]
    return [endpoint for endpoint in local if endpoint.is_ready] or _draining(local)


def shares_in(pool: Sequence[Endpoint], asks: Asks) -> dict[Endpoint, float]:
    """Of new connections. An endpoint that gets none is left out."""
    weights = {pattern: share for pattern, share in asks.split if share}
    groups: dict[str, list[Endpoint]] = defaultdict(list)
    for endpoint in pool:
        if endpoint.group in weights:
            groups[endpoint.group].append(endpoint)
    total = sum(weights[pattern] for pattern in groups)
    return {
        endpoint: weights[pattern] / total / len(members)
        for pattern, members in groups.items()
        for endpoint in members
    } or {endpoint: 1 / len(pool) for endpoint in pool}


def any_usable(endpoints: Sequence[Endpoint]) -> bool:
    return any(endpoint.is_ready for endpoint in endpoints) or bool(_draining(endpoints))


def _draining(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    return [endpoint for endpoint in endpoints if endpoint.is_serving and endpoint.is_terminating]


def _ports(endpoint_slice: EndpointSlice, service_port: ServicePort) -> Iterator[int]:
    for port in endpoint_slice.ports or ():
        is_match = (port.name, port.protocol or "TCP") == (
            service_port.name,
            service_port.protocol,
        )
        if is_match and port.port:
            yield port.port


def _listed(endpoint_slice: EndpointSlice, port: int, asks: Asks) -> Iterator[Endpoint]:
    for listed in endpoint_slice.endpoints or ():
        for address in parsed(parse_address, listed.addresses[:1]):
            yield _endpoint(listed, address, port, asks)


def _endpoint(listed: SliceEndpoint, address: Address, port: int, asks: Asks) -> Endpoint:
    pod = (listed.target_ref and listed.target_ref.name) or ""
    hints = listed.hints or Hints()
    return Endpoint(
        address=address,
        port=port,
        text=format_host_port(address, port),
        node=listed.node_name,
        is_ready=listed.conditions.ready is not False,
        is_serving=listed.conditions.serving is not False,
        is_terminating=listed.conditions.terminating is True,
        hinted_nodes=frozenset(hint.name for hint in hints.for_nodes),
        hinted_zones=frozenset(hint.name for hint in hints.for_zones),
        group=next((pattern for pattern, _ in asks.split if fnmatchcase(pod, pattern)), None),
    )
