"""Turns planned Services into set elements, and the shapes that those lead to."""

import struct
from collections import defaultdict

from proxy.backends.nftables import affinity, sets
from proxy.backends.nftables.guards import guard
from proxy.backends.nftables.pools import sorter
from proxy.backends.nftables.sets import Door, frontend_key, pack_port
from proxy.backends.nftables.shapes import Shape
from proxy.backends.nftables.skeleton import REFUSE
from proxy.kernel.nftables.api import Elements
from proxy.kernel.nftables.rules import Verdict, VerdictKind, goto, jump
from proxy.kernel.nftables.text import quotable
from proxy.net import Address, Cidr
from proxy.plan.model import Frontend, PortPlan, ServicePlan

_pack_integer = struct.Struct("=I").pack


class Rendering:
    """What some Services put in the table."""

    def __init__(self) -> None:
        # No two Services have one of these in common.
        self.elements: defaultdict[str, Elements] = defaultdict(dict)
        # These they may share, so each is listed once for every use.
        self.shapes: list[Shape] = []
        self.hairpins: list[Address] = []
        self.cluster_ips: list[Address] = []

    def add(self, service: ServicePlan) -> None:
        self.cluster_ips.append(service.cluster_ip)
        guarded: dict[bytes, str] = {}
        allowed_sources: tuple[Cidr, ...] = ()
        for port in service.ports:
            comment = quotable(service.label(port))
            for frontend in port.frontends:
                key = frontend_key(frontend, port.protocol)
                self._add_frontend(key, frontend, port, comment)
                if frontend.allowed_sources:
                    guarded[key], allowed_sources = comment, frontend.allowed_sources
            if service.affinity_seconds:
                self._add_affinity(service, port, comment)
            self.hairpins += [each.address for each in port.hairpins]
        if guarded:
            self.shapes.append(check := guard(allowed_sources))
            self.elements[sets.GUARDED] |= {k: jump(check.name, v) for k, v in guarded.items()}

    def _add_frontend(self, key: bytes, frontend: Frontend, port: PortPlan, comment: str) -> None:
        door = _door(frontend)
        if frontend.routes.is_refusal:
            # The nat hooks can't reject; returning keeps a NodePort from taking the packet.
            self.elements[door.dispatch][key] = Verdict(VerdictKind.RETURN, "", comment)
            self.elements[door.refused][key] = goto(REFUSE, comment)
            return
        first = sorter(door, frontend.routes, len(port.cluster_pool), len(port.local_pool))
        self.shapes.append(first)
        self.elements[door.dispatch][key] = goto(first.name, comment)
        for pick in first.picks:
            slots = self.elements[pick.map.name]
            for slot, endpoint in enumerate(port.pool(pick.pool)):
                slots[key + _pack_integer(slot)] = endpoint.address + pack_port(endpoint.port)

    def _add_affinity(self, service: ServicePlan, port: PortPlan, comment: str) -> None:
        name = affinity.name_of(service, port)
        self.shapes += affinity.port_shapes(name, port, service.affinity_seconds)
        for frontend in port.frontends:
            if any(map(frontend.routes.leads_to, sets.POOLS)):
                self.shapes.append(first := affinity.sticky_sorter(name, frontend.routes))
                key = frontend_key(frontend, port.protocol)
                self.elements[_door(frontend).sticky][key] = jump(first.name, comment)


def _door(frontend: Frontend) -> Door:
    return Door.ADDRESS if frontend.address else Door.NODE_PORT
