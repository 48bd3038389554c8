"""A Service port's endpoints, and which of them a node may use."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import EndpointSlice, Hints, ServicePort, SliceEndpoint
from proxy.net import Address, Family, family_of, format_host_port, parse_address
from simulator.verify.oracle.sites import NodeSite, parsed


class Backend(Struct, frozen=True, kw_only=True, gc=False):
    address: Address
    port: int
    text: str
    node: str | None
    is_ready: bool
    is_serving: bool
    is_terminating: bool
    hinted_nodes: frozenset[str]
    hinted_zones: frozenset[str]
    # Another copy is just as alive but says something else, and a proxy may believe either.
    is_disputed: bool = False

    @property
    def liveliness(self) -> tuple[bool, ...]:
        return not self.is_terminating, self.is_ready, self.is_serving


def backends_of(
    service_port: ServicePort, family: Family, slices: Iterable[EndpointSlice]
) -> tuple[Backend, ...]:
    """Once each. Of an endpoint's copies, the one that is most alive counts."""
    copies = [
        backend
        for endpoint_slice in slices
        if endpoint_slice.address_type == family
        for backend in _listed(endpoint_slice, service_port)
        if family_of(backend.address) is family
    ]
    best: dict[str, Backend] = {}
    for copy in sorted(copies, key=lambda copy: copy.liveliness, reverse=True):
        kept = best.setdefault(copy.text, copy)
        if kept != copy and kept.liveliness == copy.liveliness:
            best[copy.text] = replace(kept, is_disputed=True)
    return tuple(best.values())


def cluster_pool(backends: Sequence[Backend], node: NodeSite, node_hints: bool) -> list[Backend]:
    ready = [backend for backend in backends if backend.is_ready]
    if not ready:
        return _draining(backends)
    on_node = [backend for backend in ready if node.name in backend.hinted_nodes]
    if node_hints and on_node and all(backend.hinted_nodes for backend in ready):
        return on_node
    in_zone = [backend for backend in ready if node.zone in backend.hinted_zones]
    if node.zone and in_zone and all(backend.hinted_zones for backend in ready):
        return in_zone
    return ready


def local_pool(backends: Sequence[Backend], node: str) -> list[Backend]:
    local = [backend for backend in backends if backend.node == node]
    return [backend for backend in local if backend.is_ready] or _draining(local)


def any_usable(backends: Sequence[Backend]) -> bool:
    return any(backend.is_ready for backend in backends) or bool(_draining(backends))


def _draining(backends: Sequence[Backend]) -> list[Backend]:
    return [backend for backend in backends if backend.is_serving and backend.is_terminating]


def _listed(endpoint_slice: EndpointSlice, service_port: ServicePort) -> Iterator[Backend]:
    for entry in endpoint_slice.ports or ():
        is_match = (entry.name, entry.protocol or "TCP") == (
            service_port.name,
            service_port.protocol,
        )
        if is_match and entry.port:
            for endpoint in endpoint_slice.endpoints or ():
                for address in parsed(parse_address, endpoint.addresses[:1]):
                    yield _backend(endpoint, address, entry.port)


def _backend(endpoint: SliceEndpoint, address: Address, port: int) -> Backend:
    hints = endpoint.hints or Hints()
    return Backend(
        address=address,
        port=port,
        text=format_host_port(address, port),
        node=endpoint.node_name,
        is_ready=endpoint.conditions.ready is not False,
        is_serving=endpoint.conditions.serving is not False,
        is_terminating=endpoint.conditions.terminating is True,
        hinted_nodes=frozenset(hint.name for hint in hints.for_nodes),
        hinted_zones=frozenset(hint.name for hint in hints.for_zones),
    )
