"""Turns planned Services into set elements, and the shapes that those lead to."""

from collections import defaultdict

from proxy.backends.nftables import affinity, sets
from proxy.backends.nftables.gates import gate
from proxy.backends.nftables.guards import guard
from proxy.backends.nftables.pool_elements import PoolUse
from proxy.backends.nftables.pools import Sorter, draw_of, sorter
from proxy.backends.nftables.refusals import REFUSE, RESET, counted_refusal
from proxy.backends.nftables.rosters import roster_of
from proxy.backends.nftables.sets import ON_DEMAND, Door, frontend_key
from proxy.backends.nftables.shapes import Shape
from proxy.kernel.nftables.api import Elements
from proxy.kernel.nftables.rules import Verdict, VerdictKind, goto, jump
from proxy.kernel.nftables.text import quotable
from proxy.net import Address
from proxy.plan.model import Frontend, FrontendKind, ServicePlan


class Rendering:
    """What some Services put in the table."""

    def __init__(self, counts: bool = False) -> None:
        self._counts = counts
        # No two Services have one of these in common.
        self.elements: defaultdict[str, Elements] = defaultdict(dict)
        self.pools: list[PoolUse] = []
        # These they may share, so each is listed once for every use.
        self.shapes: list[Shape] = []
        self.hairpins: list[Address] = []
        self.cluster_ips: list[Address] = []

    def add(self, service: ServicePlan) -> None:
        self.cluster_ips.append(service.cluster_ip)
        # All of a Service's guarded frontends have the same sources, which may be thousands.
        self._guards: dict[Door, str] = {}
        for port in service.ports:
            self._port, self._comment = port, quotable(service.label(port))
            self._sticky_name = service.affinity_seconds and affinity.name_of(service, port)
            if self._sticky_name:
                self.shapes += affinity.port_shapes(
                    self._sticky_name, port, service.affinity_seconds
                )
            for frontend in port.frontends:
                self._add_frontend(frontend)
            self.hairpins += [each.address for each in port.hairpins]

    def _add_frontend(self, frontend: Frontend) -> None:
        door, key = Door.of(frontend), frontend_key(frontend, self._port.protocol)
        if frontend.routes.is_refusal:
            self._refuse(door, key)
        else:
            self._serve(door, key, frontend)
        if frontend.allowed_sources:
            if door not in self._guards:
                check = guard(frontend.allowed_sources, door if self._counts else None)
                self._guards[door] = self._use(check)
            self._put(door.guarded, key, jump(self._guards[door], self._comment))
        if self._port.closes_connections:
            self._put(door.closing, key, goto(self._use(RESET), self._comment))

    def _refuse(self, door: Door, key: bytes) -> None:
        # The nat hooks can't reject; returning keeps a NodePort from taking the packet.
        self._put(door.dispatch, key, Verdict(VerdictKind.RETURN, "", self._comment))
        chain = self._use(counted_refusal(door)) if self._counts else REFUSE
        self._put(door.refused, key, goto(chain, self._comment))

    def _serve(self, door: Door, key: bytes, frontend: Frontend) -> None:
        port, routes, counts = self._port, frontend.routes, self._counts
        if self._sticky_name and any(map(routes.leads_to, sets.POOLS)):
            sticky = affinity.sticky_sorter(self._sticky_name, routes, door if counts else None)
            self._put(door.sticky, key, jump(self._use(sticky), self._comment))
            counts = False  # A packet that goes on to the ordinary chains has been counted.
        cluster = draw_of(port.cluster_pool, port.cluster_spread)
        first = sorter(door, routes, cluster, draw_of(port.local_pool, port.local_spread), counts)
        self._lead_to(first, door, key, frontend.kind)
        for pick in first.picks:
            self.pools.append(PoolUse(key, port, pick))

    def _lead_to(self, first: Sorter, door: Door, key: bytes, kind: FrontendKind) -> None:
        is_cluster_ip = kind is FrontendKind.CLUSTER_IP and door is Door.ADDRESS
        if is_cluster_ip and (roster := roster_of(first)):
            self.elements[self._use(roster)][key] = self._comment
        else:
            self._put(door.dispatch, key, goto(self._use(first), self._comment))

    def _put(self, map_name: str, key: bytes, verdict: Verdict) -> None:
        if map_name in ON_DEMAND:
            self.shapes.append(ON_DEMAND[map_name])
        if self._port.ranges and verdict.chain:
            verdict = jump(self._use(gate(self._port.ranges, verdict.chain)), self._comment)
        self.elements[map_name][key] = verdict

    def _use(self, shape: Shape) -> str:
        self.shapes.append(shape)
        return shape.name
