"""Turns the names of a connection's two ends into probes, for commands, scenarios and the API."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Service
from proxy.net import Address, Family, Transport, family_of, format_address, is_loopback, is_unicast
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError, key_of
from simulator.model.outcome import Header, Probe, Sender
from simulator.network.model import Network
from simulator.resolve.frontends import FRONTEND_KINDS, frontend, require_proxied, service_port
from simulator.resolve.hosts import Hosts, Peer
from simulator.resolve.names import DESTINATIONS, find, port_number, protocol_named, split_port


class _Target(Struct, frozen=True):
    addresses: Sequence[Address]
    port: int
    protocol: Transport


class Resolver:
    """By default, a probe's protocol is that of the Service's port, or else TCP."""

    def __init__(
        self, cluster: Cluster, network: Network, addresses: Mapping[str, Iterable[str]] = {}
    ) -> None:
        self.hosts = Hosts(cluster, network, addresses)
        self._cluster = cluster
        self._network = network

    def node(self, name: str) -> str:
        return find("node", name, self._cluster.nodes).key

    def service(self, name: str) -> Service:
        return find("Service", key_of(name, self._cluster.namespace), self._cluster.services)

    def senders(self, name: str) -> list[Peer]:
        peers = self.hosts.named(name)
        if any(map(is_loopback, peers[0].addresses)):
            raise InputError(f"{name} could be any host's: use node/NAME to send to it")
        return peers

    def probes(
        self, source: Peer, to: str, family: Family, via: str | None, protocol: str | None
    ) -> list[Probe]:
        """One for each address that `to` has in the family. `via` defaults to the first node.

        Outside traffic for a pod or a node goes straight to that node.
        """
        via = self.node(via) if via else next(iter(self._cluster.nodes))
        target = self._target(to, via, protocol)
        return [
            self._probe(source, target, address, self.hosts.at(address).node or via)
            for address in target.addresses
            if source.address(family) and family_of(address) is family
        ]

    def probe(
        self,
        source: str,
        to: str,
        via: str | None = None,
        protocol: str | None = None,
        family: Family | None = None,
    ) -> Probe:
        """The first connection that the names allow. It never guesses a way in."""
        peer, target = self.senders(source)[0], self._target(to, via, protocol)
        addresses = [each for each in target.addresses if family in (None, family_of(each))]
        if not addresses:
            raise InputError(f"{to} has no {family or 'usable'} address")
        address = next((each for each in addresses if peer.address(family_of(each))), addresses[0])
        return self._checked(self._probe(peer, target, address, via))

    def probe_like(self, protocol: Transport, header: Header, via: str | None = None) -> Probe:
        """The probe that starts with a given packet."""
        [peer] = self.senders(format_address(header.source))
        target = _Target([header.destination], header.destination_port, protocol)
        probe = self._checked(self._probe(peer, target, header.destination, via))
        return replace(probe, sender=replace(probe.sender, port=header.source_port))

    def _probe(self, peer: Peer, target: _Target, address: Address, via: str | None) -> Probe:
        own = peer.address(family_of(address)) or next(iter(peer.addresses), None)
        bound = own if peer.binds_source else None
        via = via and self.node(via)
        if peer.node:
            sender = Sender(peer.pod, None if peer.pod else peer.node, bound)
        else:
            # An address in a node's range is taken for a pod's, even if the input has no such pod.
            is_pod = own and self._network.node_of_pod(own)
            sender = Sender(address=own, via=None if is_pod else via)
        return Probe(sender, address, target.port, target.protocol)

    def _checked(self, probe: Probe) -> Probe:
        sender, network = probe.sender, self._network
        for address in filter(None, (sender.address, probe.address)):
            if not is_unicast(address):
                raise InputError(f"{format_address(address)} is not one host's address")
        if not sender.address or sender.node or network.node_of_pod(sender.address):
            return probe
        if is_loopback(probe.address):
            address_text = format_address(probe.address)
            raise InputError(f"{address_text} can be reached only from the node itself")
        if not sender.via and not network.node_for(probe.address):
            who, nodes = format_address(sender.address), some_of(self._cluster.nodes)
            raise InputError(f"{who} is outside the cluster: name its way in with --via ({nodes})")
        return probe

    def _target(self, text: str, via: str | None, protocol_name: str | None) -> _Target:
        protocol = protocol_named(protocol_name)
        host, port = split_port(text)
        kind, _, name = host.partition("/")
        if kind not in FRONTEND_KINDS:
            if not port:
                raise InputError(f"{text!r} needs a port: it should be {DESTINATIONS}")
            addresses = self.hosts.first(host).addresses
            return _Target(addresses, port_number(port), protocol or Transport.TCP)
        service = self.service(name)
        require_proxied(service)
        chosen = service_port(service, port, protocol)
        if kind == "nodeport" and not via:
            nodes = some_of(self._cluster.nodes)
            raise InputError(f"say whose NodePort is meant with --via ({nodes})")
        at_node = self.hosts.first(f"node/{via}").addresses if via else ()
        found = frontend(kind, service, chosen, at_node)
        return _Target(*found, protocol or Transport[chosen.protocol])
