"""One node's interfaces and routes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Cidr, Family, family_of, is_loopback
from simulator.network.fabric import (
    BRIDGE,
    IPIP,
    MAIN_TABLE,
    VXLAN,
    Fabric,
    HeldAddress,
    Link,
    Policy,
    Route,
)

LOOPBACK = "lo"
UPLINK = "eth0"
_VIRTUAL = ("br", "cali", "cilium", "cni", "docker", "flannel", "kube-", "nodelocal", "tunl", "v")

# What network plugins call their interfaces, for a dump without `ip -details link`.
_BRIDGE_NAMES = re.compile(r"(cni|cbr|docker|mynet)\d+|kube-bridge|weave|bridge")
_TUNNEL_NAMES = {
    r"flannel(-v6)?\.\d+": (VXLAN, 8472),
    r"vxlan(-v6)?\.calico": (VXLAN, 4789),
    r"tunl0|flannel\.ipip": (IPIP, None),
}
# Tunnels and switches that are taken for plain links.
_OPAQUE_KINDS = ("geneve", "gre", "ip6tnl", "openvswitch", "tun", "wireguard", "xfrm")
_OPAQUE_NAMES = ("antrea-", "flannel-wg", "ovn-", "weave", "wireguard")
# Every node looks into these, and they hold only its own addresses, or nothing.
_USUAL_TABLES = ("local", "default")


class _Table:
    def __init__(self, routes: Iterable[Route]) -> None:
        by_metric = sorted(routes, key=lambda route: route.metric)
        self.routes = {route.destination: route for route in reversed(by_metric)}
        self._lengths = sorted({cidr.length for cidr in self.routes}, reverse=True)
        # A walk asks for the same few again and again.
        self.lookup = lru_cache(maxsize=1024)(self._lookup)

    def _lookup(self, address: Address) -> Route | None:
        lengths = (length for length in self._lengths if length <= 8 * len(address))
        found = (self.routes.get(Cidr.around(address, length)) for length in lengths)
        return next(filter(None, found), None)


class Wiring:
    """As a real node shows them. Whatever it doesn't show is left to `topology.lay_out`."""

    def __init__(
        self,
        addresses: Sequence[HeldAddress] = (),
        routes: Sequence[Route] = (),
        fabric: Fabric | None = None,
        sysctls: Mapping[str, int] = {},
    ) -> None:
        """A simulated node has no `fabric`, and nothing about it is in doubt."""
        self.is_real = fabric is not None
        self.fabric = fabric or Fabric()
        # Those that the dump shows.
        self.sysctls = sysctls
        # Without `ip address`, the routes' sources are what is known.
        held = [each for each in addresses if each.interface != IPVS_DEVICE] or [
            HeldAddress(route.interface, route.source, 8 * len(route.source))
            for route in routes
            if route.source and route.interface not in ("", IPVS_DEVICE)
        ]
        self.addresses = [each for each in dict.fromkeys(held) if not is_loopback(each.address)]
        self.shows_addresses = bool(self.addresses)
        # The families whose routes are all known.
        self.families = {route.destination.family for route in routes}
        connected = [
            Route(Cidr.around(each.address, each.prefix_length), each.interface)
            for each in self.addresses
            if family_of(each.address) not in self.families and each.interface != LOOPBACK
        ]
        self._tables = {name: _Table(each) for name, each in self.fabric.tables.items()}
        self._tables[MAIN_TABLE] = _Table([*routes, *connected])
        self.policies = {family: self._policies(family) for family in self.families}
        shown = next(iter(self._uplinks()), None)
        self.uplink, self.shows_uplink = shown or UPLINK, bool(shown)
        # Where its pods are unless a route says otherwise. Empty for the network's usual name.
        self.pod_side = ""
        # For an interface whose name is a guess: the guess in words, and its other possible names.
        self.guesses: dict[str, tuple[str, list[str]]] = {}
        # What any verdict that passes this node rests on.
        self.caveats: list[str] = []

    @property
    def routes(self) -> dict[Cidr, Route]:
        return self._tables[MAIN_TABLE].routes

    @property
    def has_overlay(self) -> bool:
        return any(self.tunnel(each.interface) for each in self.addresses)

    def hold(self, interface: str, addresses: Iterable[Address]) -> None:
        self.addresses += [HeldAddress(interface, each, 8 * len(each)) for each in addresses]

    def add_routes(self, routes: Iterable[Route]) -> None:
        self._tables[MAIN_TABLE] = _Table([*routes, *self.routes.values()])

    def lookup(self, address: Address, table: str = MAIN_TABLE) -> Route | None:
        return self._tables[table].lookup(address) if table in self._tables else None

    def shows_table(self, name: str) -> bool:
        return self.fabric.is_complete or name in self._tables

    def pod_interface(self, address: Address) -> str:
        """The interface on which an address is a neighbour, unless that is the uplink."""
        route = self.lookup(address)
        if route is None or route.interface in (self.uplink, LOOPBACK):
            return ""
        return route.interface if self._is_direct(route) else ""

    def primary_addresses(self) -> list[Address]:
        on_uplink = [each.address for each in self.addresses if each.interface == self.uplink]
        return sorted({len(each): each for each in reversed(on_uplink)}.values(), key=len)

    def is_bridge(self, interface: str) -> bool | None:
        """Whether it is a bridge of pods. None if its very name is a guess."""
        link = self.fabric.links.get(interface)
        if interface == self.uplink:
            return False
        if link and link.kind is not None:
            return link.kind == BRIDGE
        if not _BRIDGE_NAMES.fullmatch(interface):
            return False
        return None if interface in self.guesses else True

    def absence_of(self, pod: Address) -> str:
        """The sign, if there is one, that a pod of the node's range is not on its bridge."""
        if not self.fabric.peers or pod in self.fabric.peers:
            return ""
        bridge = self.pod_interface(pod)
        ports = (self.fabric.links[each.interface] for each in self.fabric.peers.values())
        is_listed = any(port.master == bridge for port in ports)
        return f"no port of {bridge} leads to its address" if is_listed else ""

    def hidden_workings(self, interface: str) -> str:
        """What handles an interface's packets out of a dump's sight, if anything is known to."""
        if interface.startswith(("cilium_", "lxc")):
            return "Cilium's eBPF"
        link = self.fabric.links.get(interface)
        is_opaque = link and link.kind in _OPAQUE_KINDS
        return interface if is_opaque or interface.startswith(_OPAQUE_NAMES) else ""

    def tunnel(self, interface: str) -> Link | None:
        link = self.fabric.links.get(interface) or Link(interface)
        if link.kind is not None:
            return link if link.kind in (VXLAN, IPIP) else None
        for pattern, (kind, port) in _TUNNEL_NAMES.items():
            if re.fullmatch(pattern, interface):
                return Link(interface, kind, link.is_up, hardware=link.hardware, port=port)
        return None

    def counterpart_of(self, other: Link) -> Link | None:
        """The tunnel that takes in what another node's sends."""
        names = [*self.fabric.links, *(route.interface for route in self.routes.values())]
        for link in filter(None, map(self.tunnel, dict.fromkeys(names))):
            has_id = other.identifier in (None, link.identifier) or link.identifier is None
            if link.is_up and has_id and (link.kind, link.port) == (other.kind, other.port):
                return link
        return None

    def _policies(self, family: Family) -> list[Policy]:
        """None at all if they only lead to the main table."""
        listed = (each for each in self.fabric.policies if each.family is family)
        policies = [e for e in listed if e.table not in _USUAL_TABLES or e.table in self._tables]
        is_plain = all(each.text.endswith(f": from all lookup {MAIN_TABLE}") for each in policies)
        return [] if is_plain else policies

    def _is_direct(self, route: Route) -> bool:
        """Cilium routes every node's pods by this node's own address, which lies among its own."""
        is_via_itself = any(each.address == route.gateway for each in self.addresses)
        if route.gateway and is_via_itself:
            return route.gateway in route.destination
        return not route.has_gateway and not self.tunnel(route.interface)

    def _uplinks(self) -> Iterable[str]:
        defaults = (self.lookup(bytes(family.address_size)) for family in Family)
        yield from (route.interface for route in defaults if route and route.interface)
        names = (each.interface for each in self.addresses if each.interface != LOOPBACK)
        yield from (name for name in names if not name.startswith(_VIRTUAL))
