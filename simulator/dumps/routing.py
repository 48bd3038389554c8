"""A dumped node's interfaces and routes, with the model's standing in where the dump has none."""

from collections.abc import Iterable

from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Cidr, Family, family_of, is_loopback
from simulator.dumps.dump import Dump, HeldAddress, Route
from simulator.walk.network import LOOPBACK, UPLINK

_VIRTUAL = ("br", "cali", "cilium", "cni", "docker", "flannel", "kube-", "nodelocal", "tunl", "v")


class Routing:
    def __init__(self, dump: Dump) -> None:
        # Without `ip address`, the routes' sources are what is known.
        held = [each for each in dump.addresses if each.interface != IPVS_DEVICE] or [
            HeldAddress(route.interface, route.source, 8 * len(route.source))
            for route in dump.routes
            if route.source and route.interface not in ("", IPVS_DEVICE)
        ]
        self.own = [each for each in dict.fromkeys(held) if not is_loopback(each.address)]
        # The families whose routes the dump has.
        self.families = {route.destination.family for route in dump.routes}
        connected = [
            Route(Cidr.around(each.address, each.prefix_length), each.interface)
            for each in self.own
            if family_of(each.address) not in self.families and each.interface != LOOPBACK
        ]
        by_metric = sorted([*dump.routes, *connected], key=lambda route: route.metric)
        self._routes = {route.destination: route for route in reversed(by_metric)}
        self._lengths = sorted({cidr.length for cidr in self._routes}, reverse=True)
        self.uplink = next(iter(self._uplinks()), UPLINK)

    def lookup(self, address: Address) -> Route | None:
        lengths = (length for length in self._lengths if length <= 8 * len(address))
        found = (self._routes.get(Cidr.around(address, length)) for length in lengths)
        return next(filter(None, found), None)

    def pod_interface(self, address: Address) -> str:
        """The interface on which an address is a neighbour, unless that is the uplink."""
        route = self.lookup(address)
        if route is None or route.interface in (self.uplink, LOOPBACK):
            return ""
        return route.interface if self._is_direct(route) else ""

    def primary_addresses(self) -> list[Address]:
        on_uplink = [each.address for each in self.own if each.interface == self.uplink]
        return sorted({len(each): each for each in reversed(on_uplink)}.values(), key=len)

    def _is_direct(self, route: Route) -> bool:
        """Cilium routes every node's pods by this node's own address, which lies among its own."""
        is_via_itself = any(each.address == route.gateway for each in self.own)
        if route.gateway and is_via_itself:
            return route.gateway in route.destination
        return not route.has_gateway

    def _uplinks(self) -> Iterable[str]:
        defaults = (self.lookup(bytes(family.address_size)) for family in Family)
        yield from (route.interface for route in defaults if route and route.interface)
        names = (each.interface for each in self.own if each.interface != LOOPBACK)
        yield from (name for name in names if not name.startswith(_VIRTUAL))
