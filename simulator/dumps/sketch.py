"""One dumped node and no objects: the cluster around it is sketched from each connection."""

import re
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
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.dumps.host import uplink_note
from simulator.dumps.simulation import simulate_dumps, with_addresses
from simulator.model.cluster import Cluster, InputError, Pod
from simulator.model.outcome import Action, Header, Outcome, Probe
from simulator.model.pods import Basis
from simulator.network.model import Station
from simulator.network.topology import gateway_of, uplink_addresses
from simulator.network.wiring import Wiring

ELSEWHERE = "another-node"

_MADE_UP = {Family.IPV4: parse_address("192.0.2.11"), Family.IPV6: parse_address("2001:db8:1::b")}
_NODE_PORTS = range(30000, 32768)
# By the size of an address: the usual length of a node's range of pods.
_POD_RANGE_LENGTHS = {4: 24, 16: 64}
_OBJECT = re.compile("(pod|svc|service|lb|external|nodeport)/")
_LOCAL_POOL = re.compile(r"KUBE-SVL-|KUBE-XLB-|local-|pick-.*-local-")


class Sketch:
    """It adds to the cluster and the network of its `simulation` whatever a connection needs."""

    def __init__(self, dump: Dump, settings: Settings) -> None:
        self._name = dump.node or dump.host_name or "this-node"
        known = Wiring(
            dump.addresses, dump.routes
        ).primary_addresses() or clues.node_port_addresses(dump)
        self._made_up = [
            ip for family, ip in _MADE_UP.items() if family not in map(family_of, known)
        ]
        nodes = {name: Node(Metadata(name)) for name in (self._name, ELSEWHERE)}
        nodes[self._name] = with_addresses(nodes[self._name], known + self._made_up)
        assumption = (
            f"With no objects, whatever the rules translate to answers, and {ELSEWHERE} stands "
            "for the other nodes, without their rules."
        )
        self._cluster = Cluster(nodes=nodes, assumptions=[assumption])
        self.simulation = simulate_dumps(self._cluster, settings, {self._name: dump})
        self.simulation.install(ELSEWHERE)
        self._network = self.simulation.network
        self._wiring = self._network.wiring[self._name]
        self._links = dump.kernel.links
        self._cluster_cidrs = settings.cluster_cidrs

    def probe(
        self,
        source: str,
        destination: str,
        via: str | None = None,
        protocol: str | None = None,
        family: Family | None = None,
    ) -> Probe:
        for name in filter(_OBJECT.match, (source, destination)):
            raise InputError(f"a dump has no {name}: give its address, or the objects with -f")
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
        for outcome in self.simulation.trace(probe):
            self._meet_endpoint(probe, outcome)

    def _meet_destination(self, address: Address, port: int) -> None:
        is_unknown = (
            _MADE_UP[family_of(address)] in self._made_up and not self._wiring.shows_addresses
        )
        if (
            is_unknown
            and port in _NODE_PORTS
            and self._is_free(address)
            and not self._is_pod(address)
        ):
            self._replace_made_up(address)
            self._assume(
                f"{format_address(address)} is {self._name}'s own, since {port} is a NodePort."
            )

    def _meet_client(self, address: Address, via: str | None) -> None:
        if via or not self._is_free(address):
            return
        client = format_address(address)
        if self._is_routed_as_pod(address):
            self._add_pod(address, self._name)
        elif not self._is_mapped(address) and self._is_pod(address):
            self._add_pod(address, self._name)
            self._assume(f"{client} is a pod on {self._name}; with --via it comes from outside.")
        elif not self._is_mapped(address) or self._wiring.pod_interface(address):
            self._assume(f"{client} is outside the cluster; --cluster-cidr can make it a pod.")

    def _meet_endpoint(self, probe: Probe, outcome: Outcome) -> None:
        request = [hop for hop in outcome.hops if not hop.is_reply]
        source, _, address, port = request[-1].header
        is_translated = any(hop.action is Action.DNAT for hop in request)
        if self._links.is_local(address):
            if is_translated:
                self._network.listeners.add((self._name, probe.protocol, port))
        elif not self._is_free(address) or address == probe.sender.address:
            pass
        elif self._is_on_node(address, source, probe, outcome):
            self._add_pod(address, self._name)
        elif self._is_pod(address) or (is_translated and not self._cluster_cidrs):
            self._add_pod(address, ELSEWHERE)
        elif is_translated or self._wiring.pod_interface(address):
            self._network.outside.add(address)

    def _is_on_node(
        self, address: Address, source: Address, probe: Probe, outcome: Outcome
    ) -> bool:
        if self._is_mapped(address):
            return self._is_routed_as_pod(address)
        client = probe.sender.address
        is_neighbour = bool(probe.sender.pod and client and address in _range_around(client))
        is_in_local_pool = any(
            hop.site and _LOCAL_POOL.match(hop.site.chain) for hop in outcome.hops
        )
        # Only a local endpoint's reply comes back this way unless it is masqueraded.
        keeps_outsider = bool(probe.sender.via) and source == client and address != probe.address
        if is_neighbour or is_in_local_pool or keeps_outsider:
            self._assume(f"{format_address(address)} is on {self._name}.")
            return True
        return False

    def _is_routed_as_pod(self, address: Address) -> bool:
        """Only the cluster CIDR tells a pod from a neighbour on a second NIC."""
        is_cidr_known = any(c.family is family_of(address) for c in self._cluster_cidrs)
        is_near = bool(self._wiring.pod_interface(address))
        return is_near and (self._is_pod(address) or not is_cidr_known)

    def _is_mapped(self, address: Address) -> bool:
        """Whether the dump shows if an address is next to the node."""
        wiring = self._wiring
        return family_of(address) in wiring.families or bool(wiring.pod_interface(address))

    def _is_pod(self, address: Address) -> bool:
        return any(address in cidr for cidr in self._cluster_cidrs)

    def _is_free(self, address: Address) -> bool:
        is_taken = self._network.node_for(address) or address in self._network.outside
        return not (is_taken or is_loopback(address) or self._links.is_local(address))

    def _add_pod(self, address: Address, node: str) -> None:
        key = format_address(address)
        self._cluster.pods[key] = Pod(key, node, (address,), basis=Basis.ENDPOINT)
        self._network.pods[address] = Station(node, key)
        gateway = gateway_of(_range_around(address))
        if node == self._name and not self._wiring.shows_addresses and self._is_free(gateway):
            interface = self._wiring.pod_interface(address) or self._network.pod_interface
            self._give_addresses(interface, [gateway])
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

    def _assume(self, sentence: str) -> None:
        if sentence not in self._cluster.assumptions:
            self._cluster.assumptions.append(sentence)


def _range_around(address: Address) -> Cidr:
    return Cidr.around(address, _POD_RANGE_LENGTHS[len(address)])
