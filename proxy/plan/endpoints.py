"""Chooses, from a Service's slices, the endpoints that may take new connections."""

from collections.abc import Callable, Iterable, Sequence, Sized
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Hint, Hints, Key, Reference, SliceEndpoint
from proxy.net import TRANSPORTS, Address, Family, Transport, parse_address
from proxy.plan.model import Endpoint
from proxy.plan.problems import Problem

PortId: TypeAlias = tuple[str, Transport | None]

_hints_of = attrgetter("hints")


class Candidate(Struct, frozen=True, order=True, gc=False):
    endpoint: Endpoint
    ready: bool
    serving: bool
    terminating: bool
    hints: Hints | None
    target: Reference | None

    @property
    def pod_name(self) -> str:
        return (self.target and self.target.name) or ""


class Pools(Struct, frozen=True, gc=False):
    cluster: tuple[Endpoint, ...]
    local: tuple[Endpoint, ...]


class Candidates:
    """The endpoints that one family's slices list for each port of a Service."""

    def __init__(
        self,
        slices: Iterable[EndpointSlice],
        ports: Iterable[PortId],
        most_per_port: int,
        family: Family,
        node: NodeFacts,
        ranged: Sequence[PortId] = (),
    ) -> None:
        """Those of `ports` that are `ranged` take every endpoint, whatever ports its slice has."""
        self._ranged = ranged
        self.problems: list[Problem] = []
        self._family = family
        self._node = node
        self._by_port: dict[PortId, dict[tuple[Address, int], Candidate]] = {
            port: {} for port in ports
        }
        self._most_per_port = most_per_port
        self._entries: list[tuple[EndpointSlice, list[tuple[Address, SliceEndpoint]]]] = []
        for endpoint_slice in slices:
            if endpoint_slice.address_type == family:
                self._read(endpoint_slice)

    def of_port(self, name: str, protocol: Transport) -> list[Candidate]:
        return sorted(self._by_port[name, protocol].values())

    def slice_keys(self) -> tuple[Key, ...]:
        return tuple([source.key for source, _ in self._entries])

    def listed(self) -> tuple[Endpoint, ...]:
        """Every address, whatever its state and its slice's ports, which lag behind a Service's."""
        addresses = {address for _, entries in self._entries for address, _ in entries}
        return tuple([Endpoint(address, 0, False) for address in sorted(addresses)])

    def most_on_a_port(self) -> int:
        return max(map(len, self._by_port.values()), default=0)

    def _read(self, endpoint_slice: EndpointSlice) -> None:
        entries = self._addressed_entries(endpoint_slice)
        self._entries.append((endpoint_slice, entries))
        for index, port in enumerate(endpoint_slice.ports or ()):
            if port.name is None or not port.port:
                continue
            found = self._by_port.get((port.name, TRANSPORTS.get(port.protocol or "TCP")))
            if not 0 < port.port < 65536:
                reason = f"{port.port} is not a port number"
                self._skip(endpoint_slice, f"ports[{index}].port", reason)
            elif found is not None:
                self._merge(found, self._fitting(entries, found, endpoint_slice), port.port)
        for ranged in self._ranged:
            found = self._by_port[ranged]
            self._merge(found, self._fitting(entries, found, endpoint_slice), 0)

    def _fitting(
        self, entries: list[tuple[Address, SliceEndpoint]], found: Sized, source: EndpointSlice
    ) -> list[tuple[Address, SliceEndpoint]]:
        room = self._most_per_port - len(found)
        if len(entries) <= room:
            return entries
        reason = f"its Service has room for {self._most_per_port} on each port"
        self._skip(source, "endpoints", reason)
        return entries[:room]

    def _addressed_entries(self, source: EndpointSlice) -> list[tuple[Address, SliceEndpoint]]:
        entries = []
        size = self._family.address_size
        for entry in source.endpoints or ():
            if not entry.addresses:
                continue
            text = entry.addresses[0]
            try:
                address = parse_address(text)
            except ValueError:
                address = b""
            if len(address) == size:
                entries.append((address, entry))
            else:
                reason = f"{text!r} is not an {self._family} address"
                self._skip(source, "endpoints[].addresses", reason)
        return entries

    def _merge(
        self,
        found: dict[tuple[Address, int], Candidate],
        entries: list[tuple[Address, SliceEndpoint]],
        port: int,
    ) -> None:
        node_name = self._node.name
        for address, entry in entries:
            conditions = entry.conditions
            candidate = Candidate(
                Endpoint(address, port, entry.node_name == node_name, not entry.node_name),
                conditions.ready is not False,
                conditions.serving is not False,
                conditions.terminating is True,
                entry.hints,
                entry.target_ref,
            )
            twin = found.setdefault((address, port), candidate)
            if twin is not candidate and _liveliness(candidate) > _liveliness(twin):
                found[address, port] = candidate

    def _skip(self, source: EndpointSlice, field: str, reason: str) -> None:
        self.problems.append(Problem("EndpointSlice", source.key, field, reason))


def _liveliness(candidate: Candidate) -> tuple[bool, ...]:
    """Ranks two listings of one address, as when a new pod gets the IP of one that is leaving."""
    return (
        not candidate.terminating,
        candidate.ready,
        candidate.serving,
        candidate.endpoint.is_local,
    )


def choose_pools(candidates: Sequence[Candidate], node: NodeFacts, node_hints: bool) -> Pools:
    """Each pool holds ready endpoints, or failing that, those still serving while they end."""
    cluster = ready = [each.endpoint for each in candidates if each.ready]
    local = [endpoint for endpoint in ready if endpoint.is_local]
    if any(map(_hints_of, candidates)):
        hinted = _follow_hints([each for each in candidates if each.ready], node, node_hints)
        cluster = [each.endpoint for each in hinted]
    if len(ready) < len(candidates):
        draining = [each.endpoint for each in candidates if each.serving and each.terminating]
        cluster = cluster or draining
        local = local or [endpoint for endpoint in draining if endpoint.is_local]
    return Pools(tuple(cluster), tuple(local))


def _follow_hints(ready: list[Candidate], node: NodeFacts, node_hints: bool) -> list[Candidate]:
    if not ready or ready[0].hints is None:
        return ready
    for_this_node = _hinted(ready, lambda hints: hints.for_nodes, node.name) if node_hints else []
    return for_this_node or _hinted(ready, lambda hints: hints.for_zones, node.zone) or ready


def _hinted(
    ready: list[Candidate], places: Callable[[Hints], tuple[Hint, ...]], here: str
) -> list[Candidate]:
    """The endpoints hinted for `here`. Hints count only if every ready endpoint has them."""
    hint = Hint(here)
    chosen = []
    for candidate in ready:
        if not here or candidate.hints is None or not (named := places(candidate.hints)):
            return []
        if hint in named:
            chosen.append(candidate)
    return chosen
