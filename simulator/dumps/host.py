"""A node that runs on the state of a dump."""

from collections.abc import Iterator

from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, family_of, format_address, parse_address
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.dumps.routing import Routing
from simulator.inputs.wording import some_of
from simulator.walk.engines import Handler
from simulator.walk.host import FORWARDING, ROUTE_LOCALNET, Host
from simulator.walk.network import LOOPBACK, UPLINK, Network

_IPVS_CONNTRACK = "net.ipv4.vs.conntrack"
_BRIDGE_NETFILTER = ("net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables")
# Those that a walk reads, or that would make it wrong.
SYSCTLS = (*FORWARDING.values(), ROUTE_LOCALNET, _IPVS_CONNTRACK, *_BRIDGE_NETFILTER)


class DumpedHost(Host):
    def __init__(self, name: str, dump: Dump, network: Network) -> None:
        super().__init__(name, dump.kernel, self._way_to)
        self.routing = Routing(dump)
        # Pods that the simulator made up, which the node can have no route to, by interface.
        self.guests: dict[Address, str] = {}
        self._dump = dump
        self._network = network

    def set_up(self, uplink: list[Address], gateways: list[Address]) -> Iterator[str]:
        """Give the kernel its addresses, these if the dump has none, and say what was assumed."""
        links, routing = self.kernel.links, self.routing
        links.add_interface(LOOPBACK, map(parse_address, ("127.0.0.1", "::1")))
        for each in routing.own:
            links.add_interface(each.interface, [each.address])
        if not routing.own:
            links.add_interface(routing.uplink, uplink)
            links.add_interface(self._network.pod_interface, gateways)
            yield self.uplink_note(uplink)
        if not routing.families:
            yield (
                f"The dump has no `ip route`, so {self.name} reaches its own pods directly, "
                f"and everything else by {routing.uplink}."
            )
        yield from self._bind_service_addresses()
        yield from self._set_sysctls()
        if ties := dict.fromkeys(self._ties()):
            yield f"At equal priority on {self.name}, the newer table runs first: {some_of(ties)}."

    def uplink_note(self, addresses: list[Address]) -> str:
        # Sorted, since a Node lists its addresses by family.
        listed = some_of([*map(format_address, sorted(addresses, key=len))])
        return (
            f"The dump has no `ip address`, so {self.name} has {listed} on {self.routing.uplink}."
        )

    def readdress_uplink(self, addresses: list[Address]) -> None:
        self.kernel.links.delete(self.routing.uplink)
        self.kernel.links.add_interface(self.routing.uplink, addresses)
        self.forget()

    def handlers(self, family: Family) -> list[Handler]:
        ranks = self._dump.table_ranks
        return sorted(super().handlers(family), key=lambda h: ranks.get((family, h.table), -1))

    def entrance(self, source: Address, usual: str) -> str:
        interface = self.route(source)
        if interface in ("", LOOPBACK):
            return self.routing.uplink if usual == UPLINK else usual
        return interface

    def origin_of(self, server: object) -> str:
        return self._dump.server_origins.get(server, "")

    def source_for(self, destination: Address) -> Address | None:
        route = None if self.is_local(destination) else self.routing.lookup(destination)
        return route.source if route and route.source else super().source_for(destination)

    def _way_to(self, address: Address) -> str:
        if address in self.guests:
            return self.guests[address]
        route = self.routing.lookup(address)
        is_own_pod = self._network.node_of_pod(address) == self.name
        if route:
            # The default route takes it away from the node, and no one brings it back.
            is_lost = is_own_pod and route.has_gateway and not route.destination.length
            return "" if is_lost or route.interface == LOOPBACK else route.interface
        if family_of(address) in self.routing.families:
            return ""
        return self._network.pod_interface if is_own_pod else self.routing.uplink

    def _ties(self) -> Iterator[str]:
        """Linux runs the chain that was registered last, which a dump shows only roughly."""
        for family in Family:
            latest: dict[object, str] = {}
            for each in self.handlers(family):
                place = each.hook, each.priority, each.is_nat
                if each.table and latest.get(place, each.table) not in ("", each.table):
                    yield f"{each.table} before {latest[place]}"
                latest[place] = each.table

    def _bind_service_addresses(self) -> Iterator[str]:
        kernel = self.kernel
        bound = [each.address for each in self._dump.addresses if each.interface == IPVS_DEVICE]
        if kernel.ipvs.services and not self._dump.addresses:
            served = (each.address for each in kernel.ipvs.services)
            bound = [address for address in served if not kernel.links.is_local(address)]
            yield f"{IPVS_DEVICE} on {self.name} has the address of every virtual server."
        if bound:
            kernel.links.add_dummy(IPVS_DEVICE)
            kernel.links.bind(IPVS_DEVICE, dict.fromkeys(bound))

    def _set_sysctls(self) -> Iterator[str]:
        usual = dict.fromkeys(FORWARDING.values(), 1)
        if clues.routes_localnet(self._dump):
            usual[ROUTE_LOCALNET] = 1
        if self.kernel.ipvs.services:
            usual[_IPVS_CONNTRACK] = 1
        given = {name: value for name, value in self._dump.sysctls.items() if name in SYSCTLS}
        self.kernel.sysctls.values |= usual | given
        if missing := [name for name in usual if name not in given]:
            yield f"These are 1 on {self.name}: {', '.join(missing)}."
        if off := [name for name in _BRIDGE_NETFILTER if given.get(name) == 0]:
            yield (
                f"Bridged packets meet the rules, yet {self.name} has 0 for {' and '.join(off)}. "
                "On the node, a Service's reply between two pods of one bridge is not un-NATed, "
                "and the connection hangs."
            )
