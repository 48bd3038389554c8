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
from simulator.dumps.routing import Routing
from simulator.dumps.simulation import DumpedSimulation, with_addresses
from simulator.model.cluster import Cluster, InputError, Pod
from simulator.model.outcome import Action, Header, Outcome, Probe
from simulator.network.topology import gateway_of, uplink_addresses
from simulator.walk.network import Station

ELSEWHERE = "another-node"

_MADE_UP = {Family.IPV4: parse_address("192.0.2.11"), Family.IPV6: parse_address("2001:db8:1::b")}
_NODE_PORTS = range(30000, 32768)
# By the size of an address: the usual length of a node's range of pods.
_POD_RANGE_LENGTHS = {4: 24, 16: 64}
_OBJECT = re.compile("(pod|svc|service|lb|external|nodeport)/")
_LOCAL_POOL = re.compile(r"KUBE-SVL-|KUBE-XLB-|local-|pick-.*-local-")


class LoneNode(DumpedSimulation):
    def __init__(self, dump: Dump, settings: Settings) -> None:
        self._name = dump.node or dump.host_name or "this-node"
        known = Routing(dump).primary_addresses() or clues.node_port_addresses(dump)
        self._made_up = [
            ip for family, ip in _MADE_UP.items() if family not in map(family_of, known)
        ]
        nodes = {name: Node(Metadata(name)) for name in (self._name, ELSEWHERE)}
        nodes[self._name] = with_addresses(nodes[self._name], known + self._made_up)
        assumption = (
            f"With no objects, whatever the rules translate to answers, and {ELSEWHERE} stands "
            "for the other nodes, without their rules."
        )
        cluster = Cluster(nodes=nodes, assumptions=[assumption])
        super().__init__(cluster, settings, {self._name: dump})
        self._node = self.dumped[self._name]
        self.blank_kernel(ELSEWHERE)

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
        return super().probe(source, destination, via or self._name, protocol, family)

    def probe_like(self, protocol: Transport, header: Header, via: str | None = None) -> Probe:
        self._meet_destination(header.destination, header.destination_port)
        self._meet_client(header.source, via)
        return super().probe_like(protocol, header, via or self._name)

    def trace(self, probe: Probe) -> list[Outcome]:
        """A first walk shows which endpoints there must be."""
        for outcome in super().trace(probe):
            self._meet_endpoint(probe, outcome)
        return super().trace(probe)

    def _meet_destination(self, address: Address, port: int) -> None:
        is_unknown = _MADE_UP[family_of(address)] in self._made_up and not self._node.routing.own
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
        elif not self._is_mapped(address) or self._node.routing.pod_interface(address):
            self._assume(f"{client} is outside the cluster; --cluster-cidr can make it a pod.")

    def _meet_endpoint(self, probe: Probe, outcome: Outcome) -> None:
        request = [hop for hop in outcome.hops if not hop.is_reply]
        source, _, address, port = request[-1].header
        is_translated = any(hop.action is Action.DNAT for hop in request)
        if self._node.is_local(address):
            if is_translated:
                self.network.listeners.add((self._name, probe.protocol, port))
        elif not self._is_free(address) or address == probe.sender.address:
            pass
        elif self._is_on_node(address, source, probe, outcome):
            self._add_pod(address, self._name)
        elif self._is_pod(address) or (is_translated and not self.settings.cluster_cidrs):
            self._add_pod(address, ELSEWHERE)
        elif is_translated or self._node.routing.pod_interface(address):
            self.network.outside.add(address)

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
        is_cidr_known = any(c.family is family_of(address) for c in self.settings.cluster_cidrs)
        is_near = bool(self._node.routing.pod_interface(address))
        return is_near and (self._is_pod(address) or not is_cidr_known)

    def _is_mapped(self, address: Address) -> bool:
        """Whether the dump shows if an address is next to the node."""
        routing = self._node.routing
        return family_of(address) in routing.families or bool(routing.pod_interface(address))

    def _is_pod(self, address: Address) -> bool:
        return any(address in cidr for cidr in self.settings.cluster_cidrs)

    def _is_free(self, address: Address) -> bool:
        is_taken = self.network.node_for(address) or address in self.network.outside
        return not (is_taken or is_loopback(address) or self._node.is_local(address))

    def _add_pod(self, address: Address, node: str) -> None:
        key = format_address(address)
        self.cluster.pods[key] = Pod(key, node, (address,))
        self.network.pods[address] = Station(node, key)
        gateway = gateway_of(_range_around(address))
        if node == self._name and not self._node.routing.own and self._is_free(gateway):
            self._give_address(
                self._node.routing.pod_interface(address) or self.network.pod_interface, gateway
            )
        self._node.forget()

    def _replace_made_up(self, address: Address) -> None:
        """The node sends and masquerades from its first address, so the made-up one has to go."""
        node, made_up = self.cluster.nodes[self._name], _MADE_UP[family_of(address)]
        before = uplink_addresses(node)
        after = [address if each == made_up else each for each in before]
        if made_up not in before:
            after.append(address)
        self.cluster.nodes[self._name] = with_addresses(node, after)
        self.network.nodes.pop(made_up, None)
        self.network.nodes[address] = self._name
        self._node.readdress_uplink(after)
        notes = self.cluster.assumptions
        notes[notes.index(self._node.uplink_note(before))] = self._node.uplink_note(after)

    def _give_address(self, interface: str, address: Address) -> None:
        self.network.nodes[address] = self._name
        self._node.kernel.links.add_interface(interface, [address])
        self._node.forget()

    def _assume(self, sentence: str) -> None:
        if sentence not in self.cluster.assumptions:
            self.cluster.assumptions.append(sentence)


def _range_around(address: Address) -> Cidr:
    return Cidr.around(address, _POD_RANGE_LENGTHS[len(address)])
