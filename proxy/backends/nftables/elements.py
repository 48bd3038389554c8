"""Turns planned Services into set elements."""

import hashlib
import struct
from collections import defaultdict
from functools import lru_cache

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import pool_map
from proxy.backends.nftables.sets import Door
from proxy.backends.nftables.shapes import Entry
from proxy.backends.nftables.skeleton import CHECK_SOURCE, REFUSE
from proxy.backends.nftables.slots import StickyIds
from proxy.kernel.nftables.api import Elements, Span
from proxy.kernel.nftables.rules import Verdict, VerdictKind, goto, jump
from proxy.kernel.nftables.text import quotable
from proxy.net import Address
from proxy.plan.model import Endpoint, Frontend, PortPlan, Routes, ServicePlan, Target

_pack_protocol = struct.Struct("B3x").pack
_pack_port = struct.Struct("!H2x").pack
_pack_integer = struct.Struct("=I").pack


class Rendering:
    """What some Services put in the table."""

    def __init__(self, sticky_ids: StickyIds) -> None:
        self._sticky_ids = sticky_ids
        # No two Services have one of these in common.
        self.elements: defaultdict[str, Elements] = defaultdict(dict)
        # These they may share, so each is listed once for every use.
        self.entries: list[Entry] = []
        self.endpoint_addresses: list[Address] = []
        self.cluster_ips: list[Address] = []

    def add(self, service: ServicePlan) -> None:
        self.cluster_ips.append(service.cluster_ip)
        for port in service.ports:
            label = service.label(port)
            sticky_id = self._add_sticky_pools(label, port) if service.affinity_seconds else None
            comment = quotable(label)
            for frontend in port.frontends:
                self._add_frontend(frontend, port, comment, service.affinity_seconds, sticky_id)
            self.endpoint_addresses += [each.address for each in port.cluster_pool]
            self.endpoint_addresses += [each.address for each in port.local_pool]

    def _add_frontend(
        self,
        frontend: Frontend,
        port: PortPlan,
        comment: str,
        seconds: int,
        sticky_id: bytes | None,
    ) -> None:
        door = Door.ADDRESS if frontend.address else Door.NODE_PORT
        key = (frontend.address or b"") + _pack_protocol(port.protocol) + _pack_port(frontend.port)
        if frontend.allowed_sources:
            self._add_guard(key, frontend, port, comment)
        if _is_refused(frontend):
            # The nat hooks can't reject; returning keeps a NodePort from taking the packet.
            self.elements[door.dispatch][key] = Verdict(VerdictKind.RETURN, "", comment)
            self.elements[door.refused][key] = goto(REFUSE, comment)
            return
        sizes = len(port.cluster_pool), len(port.local_pool)
        entry, chain = _entry(door, frontend.routes, *sizes, seconds)
        self.entries.append(entry)
        self.elements[door.dispatch][key] = goto(chain, comment)
        if sticky_id:
            self.elements[door.sticky_ids][key] = sticky_id
            return
        if entry.cluster_size:
            self._add_pool(door, Target.CLUSTER, key, port.cluster_pool)
        if entry.local_size:
            self._add_pool(door, Target.LOCAL, key, port.local_pool)

    def _add_pool(self, door: Door, kind: Target, key: bytes, pool: tuple[Endpoint, ...]) -> None:
        slots = self.elements[pool_map(door, kind, len(pool)).name]
        for slot, endpoint in enumerate(pool):
            slots[key + _pack_integer(slot)] = endpoint.address + _pack_port(endpoint.port)

    def _add_guard(self, key: bytes, frontend: Frontend, port: PortPlan, comment: str) -> None:
        self.elements[sets.GUARDED][key] = jump(CHECK_SOURCE, comment)
        destination = (frontend.address or b"") + _pack_port(frontend.port)
        allowed = self.elements[sets.ALLOWED_SOURCES[port.protocol]]
        for cidr in frontend.allowed_sources:
            allowed[Span(destination + cidr.first, destination + cidr.last)] = None

    def _add_sticky_pools(self, label: str, port: PortPlan) -> bytes:
        sticky_id = _pack_integer(self._sticky_ids[label])
        self.elements[sets.STICKY_IDS][sticky_id] = None
        tokens = _tokens({*port.cluster_pool, *port.local_pool})
        for endpoint, token in tokens.items():
            key = sticky_id + token + _pack_protocol(port.protocol)
            self.elements[sets.STICKY_TARGETS][key] = endpoint.address + _pack_port(endpoint.port)
        served = [each.routes for each in port.frontends if not _is_refused(each)]
        in_use = {route.target for routes in served for route in routes}
        for pool in filter(in_use.__contains__, sets.POOLS):
            slots = self.elements[pool_map(None, pool, len(port.pool(pool))).name]
            members = self.elements[sets.STICKY_MEMBERS[pool]]
            for slot, endpoint in enumerate(port.pool(pool)):
                slots[sticky_id + _pack_integer(slot)] = tokens[endpoint]
                members[sticky_id + tokens[endpoint]] = None
        return sticky_id


def _is_refused(frontend: Frontend) -> bool:
    return frontend.routes.outside.target is Target.REJECT


@lru_cache(maxsize=4096)
def _entry(door: Door, routes: Routes, cluster: int, local: int, seconds: int) -> tuple[Entry, str]:
    """A pool that no route leads to is left out of the shape."""
    targets = {route.target for route in routes}
    cluster = cluster if Target.CLUSTER in targets else 0
    local = local if Target.LOCAL in targets else 0
    entry = Entry(door, routes, cluster, local, seconds)
    return entry, entry.name


def _tokens(endpoints: set[Endpoint]) -> dict[Endpoint, bytes]:
    """What a pin calls each endpoint: its address, or a digest where an address has two ports."""
    tokens = {}
    previous = None
    for endpoint in sorted(endpoints):
        token = endpoint.address
        if token == previous:
            token = hashlib.blake2s(token + _pack_port(endpoint.port)).digest()[: len(token)]
        tokens[endpoint], previous = token, endpoint.address
    return tokens
