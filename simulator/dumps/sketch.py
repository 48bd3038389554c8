"""Dumped nodes and no objects: the cluster around them is sketched from each connection."""

import re
from collections.abc import Sequence
from contextlib import suppress

from proxy.cluster.objects import Metadata, Node
from proxy.net import (
    Address,
    Cidr,
    Family,
    Transport,
    family_of,
    format_address,
    is_loopback,
    parse_address,
)
from proxy.settings import Settings
from simulator.dumps.dump import Dump
from simulator.dumps.host import uplink_note
from simulator.dumps.services import destination_named, frontends_in
from simulator.dumps.simulation import own_addresses, simulate_dumps, with_addresses
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError, Pod
from simulator.model.outcome import Action, Header, Outcome, Probe, assumption
from simulator.model.pods import Basis
from simulator.network.model import Station
from simulator.network.topology import gateway_of, uplink_addresses
from simulator.resolve.frontends import FRONTEND_KINDS

ELSEWHERE = "another-node"

_MADE_UP = {Family.IPV4: parse_address("192.0.2.11"), Family.IPV6: parse_address("2001:db8:1::b")}
_PRIVATE = tuple(map(Cidr.parse, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))
_NODE_PORTS = range(30000, 32768)
# By the size of an address: the usual length of a node's range of pods.
_POD_RANGE_LENGTHS = {4: 24, 16: 64}
_POOL = re.compile(r"(KUBE-SVL-|KUBE-XLB-|local-|pick-.*-local-)|KUBE-SVC-|service-")


class Sketch:
    """It adds to the cluster and the network of its `simulation` whatever a connection needs.

    What no dump's routes place is taken to be at the first node, or else elsewhere.
    """

    def __init__(self, dumps: Sequence[Dump], settings: Settings) -> None:
        self._dumps = _by_name(dumps)
        self._name, first = next(iter(self._dumps.items()))
        known = own_addresses(first)
        self._made_up = [
            ip for family, ip in _MADE_UP.items() if family not in map(family_of, known)
        ]
        nodes = {
            name: with_addresses(
                Node(Metadata(name)),
                known + self._made_up if dump is first else own_addresses(dump),
            )
            for name, dump in self._dumps.items()
        }
        note = (
            f"With no objects, whatever the rules translate to answers, and {ELSEWHERE} stands "
            "for the other nodes, without their rules."
        )
        nodes[ELSEWHERE] = Node(Metadata(ELSEWHERE))
        self._cluster = Cluster(nodes=nodes, assumptions=[note])
        self.simulation = simulate_dumps(self._cluster, settings, self._dumps)
        self.simulation.install(ELSEWHERE)
        self._network = self.simulation.network
        self._wiring = self._network.wiring[self._name]
        self._links = first.kernel.links
        self._cluster_cidrs = settings.cluster_cidrs
        for address in self._made_up:
            self._guess(address, f"is {self._name}'s own, though it is made up", "--node-address")

    def probe(
        self,
        source: str,
        destination: str,
        via: str | None = None,
        protocol: str | None = None,
        family: Family | None = None,
    ) -> Probe:
        for name in (each for each in (source, destination) if each.startswith("pod/")):
            raise InputError(f"a dump has no {name}: give its address, or the objects with -f")
        with suppress(ValueError):
            family = family or family_of(parse_address(source))
        if destination.partition("/")[0] in FRONTEND_KINDS and "/" in destination:
            kernel = self._dumps.get(via or "", self._dumps[self._name]).kernel
            destination, protocol = destination_named(
                frontends_in(kernel), destination, via or self._name, protocol, family
            )
        host, _, port = destination.rpartition(":")
        with suppress(ValueError):
            self._meet_destination(parse_address(host.strip("[]")), int(port))
        with suppress(ValueError):
            self._meet_client(parse_address(source), via)
        return self.simulation.resolver.probe(
            source, destination, via or self._name, protocol, family
        )

    def probe_like(self, protocol: Transport, header: Header, via: str | None = None) -> Probe:
        self._meet_destination(header.destination, header.destination_port)
        self._meet_client(header.source, via)
        return self.simulation.resolver.probe_like(protocol, header, via or self._name)

    def meet_endpoints(self, probe: Probe) -> None:
        """A first walk shows which endpoints there must be."""
        ways = self.simulation.every_way(probe)
        ends = [(each, _last_header(each)) for each in ways]
        # Only a local endpoint's reply comes back this way unless it is masqueraded.
        unmasked = {end.destination for _, end in ends if end.source == probe.sender.address}
        is_one_range = bool(probe.sender.via) and len(set(map(_range_around, unmasked))) == 1
        for outcome, end in ends:
            self._meet_endpoint(probe, outcome, end, is_one_range and end.destination in unmasked)
        for address in filter(self._may_be_own, {end.destination for _, end in ends}):
            if address != probe.address or not any(map(_is_translated, ways)):
                self._guess(address, f"is not {self._name}'s own", "--node-address")

    def _meet_destination(self, address: Address, port: int) -> None:
        is_unplaced = self._is_free(address) and not self._is_pod(address)
        if self._lacks_own(address) and port in _NODE_PORTS and is_unplaced:
            self._replace_made_up(address)
            self._guess(address, f"is {self._name}'s own, as {port} is a NodePort", "`ip address`")

    def _meet_client(self, address: Address, via: str | None) -> None:
        if via or not self._is_free(address):
            return
        client = format_address(address)
        if node := self._routed_to(address):
            self._add_pod(address, node)
        elif not self._is_mapped(address) and self._is_pod(address):
            self._add_pod(address, self._name)
            self._assume(f"{client} is a pod on {self._name}; with --via it comes from outside.")
        elif not self._is_mapped(address) or self._wiring.pod_interface(address):
            self._assume(f"{client} is outside the cluster; --cluster-cidr can make it a pod.")
            if not self._knows_pods(address) and any(address in each for each in _PRIVATE):
                self._guess(address, "is no pod", "--cluster-cidr")

    def _meet_endpoint(self, probe: Probe, outcome: Outcome, end: Header, seems_near: bool) -> None:
        address, port = end[2:]
        is_translated = _is_translated(outcome)
        may_be_pod = self._is_pod(address) or (is_translated and not self._cluster_cidrs)
        if holder := self._holder(address):
            if is_translated:
                self._network.listeners.add((holder, probe.protocol, port))
        elif not self._is_free(address) or address == probe.sender.address:
            pass
        elif node := self._routed_to(address):
            self._add_pod(address, node)
        elif may_be_pod and self._is_mapped(address):
            self._add_pod(address, ELSEWHERE)
        elif may_be_pod:
            self._place_unrouted(address, probe, outcome, seems_near)
        elif is_translated or self._wiring.pod_interface(address):
            self._network.outside.add(address)

    def _place_unrouted(
        self, address: Address, probe: Probe, outcome: Outcome, seems_near: bool
    ) -> None:
        pools = (_POOL.match(hop.site.chain) for hop in reversed(outcome.hops) if hop.site)
        last_pool = next(filter(None, pools), None)
        client = probe.sender.address
        if last_pool and last_pool[1]:
            self._add_pod(address, self._name)
        elif seems_near or (probe.sender.pod and client and address in _range_around(client)):
            self._add_pod(address, self._name)
            self._guess(address, f"is on {self._name}", "`ip route`")
        else:
            self._add_pod(address, ELSEWHERE)
            self._guess(address, f"is not on {self._name}", "`ip route`")
            self._network.unplaced.add(address)

    def _routed_to(self, address: Address) -> str | None:
        """The node whose routes make it a pod. Only the cluster CIDR rules a second NIC out."""
        if self._knows_pods(address) and not self._is_pod(address):
            return None
        wiring = self._network.wiring
        return next((name for name in self._dumps if wiring[name].pod_interface(address)), None)

    def _holder(self, address: Address) -> str | None:
        dumps = self._dumps.items()
        return next((name for name, dump in dumps if dump.kernel.links.is_local(address)), None)

    def _lacks_own(self, address: Address) -> bool:
        """Whether nothing shows the first node's address in that family."""
        return _MADE_UP[family_of(address)] in self._made_up and not self._wiring.shows_addresses

    def _may_be_own(self, address: Address) -> bool:
        is_placed = self._network.node_for(address) or self._holder(address)
        if is_placed or not self._lacks_own(address):
            return False
        return all(each.address != address for each in frontends_in(self._dumps[self._name].kernel))

    def _is_mapped(self, address: Address) -> bool:
        """Whether the first dump shows if an address is next to its node."""
        wiring = self._wiring
        return family_of(address) in wiring.families or bool(wiring.pod_interface(address))

    def _knows_pods(self, address: Address) -> bool:
        return any(cidr.family is family_of(address) for cidr in self._cluster_cidrs)

    def _is_pod(self, address: Address) -> bool:
        return any(address in cidr for cidr in self._cluster_cidrs)

    def _is_free(self, address: Address) -> bool:
        is_taken = self._network.node_for(address) or address in self._network.outside
        return not (is_taken or is_loopback(address) or self._holder(address))

    def _add_pod(self, address: Address, node: str) -> None:
        key = format_address(address)
        self._cluster.pods[key] = Pod(key, node, (address,), basis=Basis.ENDPOINT)
        self._network.pods[address] = Station(node, key)
        gateway = gateway_of(_range_around(address))
        if node == self._name and not self._wiring.shows_addresses and self._is_free(gateway):
            interface = self._wiring.pod_interface(address) or self._network.pod_side(node)
            self._give_addresses(interface, [gateway])
            self._guess(gateway, f"is {node}'s address among its pods", "`ip address`")
        self.simulation.forget(node)

    def _replace_made_up(self, address: Address) -> None:
        """The node sends and masquerades from its first address, so the made-up one has to go."""
        wiring, notes = self._wiring, self._cluster.assumptions
        note = notes.index(uplink_note(self._name, wiring))
        node, made_up = self._cluster.nodes[self._name], _MADE_UP[family_of(address)]
        before = uplink_addresses(node)
        after = [address if each == made_up else each for each in before]
        if made_up not in before:
            after.append(address)
        self._cluster.nodes[self._name] = with_addresses(node, after)
        self._network.nodes.pop(made_up, None)
        wiring.addresses = [each for each in wiring.addresses if each.interface != wiring.uplink]
        self._links.delete(wiring.uplink)
        self._give_addresses(wiring.uplink, after)
        notes[note] = uplink_note(self._name, wiring)

    def _give_addresses(self, interface: str, addresses: list[Address]) -> None:
        self._network.nodes |= dict.fromkeys(addresses, self._name)
        self._wiring.hold(interface, addresses)
        self._links.add_interface(interface, addresses)
        self.simulation.forget(self._name)

    def _guess(self, address: Address, claim: str, remedy: str) -> None:
        self._network.guesses[address] = assumption(f"{format_address(address)} {claim}", remedy)

    def _assume(self, sentence: str) -> None:
        if sentence not in self._cluster.assumptions:
            self._cluster.assumptions.append(sentence)


def _by_name(dumps: Sequence[Dump]) -> dict[str, Dump]:
    named: dict[str, Dump] = {}
    for dump in dumps:
        name = dump.node or dump.host_name or (dump.files[0] if dumps[1:] else "this-node")
        if dumps[1:] and not (dump.routes and own_addresses(dump)):
            raise InputError(
                f"{some_of(dump.files)}: several nodes' dumps need the Nodes too, with -f, or each "
                "its `ip address` and `ip route`; one node's files follow one --dump"
            )
        if named.setdefault(name, dump) is not dump:
            raise InputError(f"two dumps are of node {name}; give one node's files to one --dump")
    return named


def _is_translated(outcome: Outcome) -> bool:
    return any(hop.action is Action.DNAT for hop in outcome.hops)


def _last_header(outcome: Outcome) -> Header:
    """That of the request."""
    return next(hop.header for hop in reversed(outcome.hops) if not (hop.is_reply or hop.tunnel))


def _range_around(address: Address) -> Cidr:
    return Cidr.around(address, _POD_RANGE_LENGTHS[len(address)])
