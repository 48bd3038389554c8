"""Turns the names of a connection's two ends into probes, for commands, scenarios and the API."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Service
from proxy.net import Address, Family, Transport, family_of, format_address, is_loopback, is_unicast
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError, key_of
from simulator.model.outcome import Header, Lookup, Probe, Sender
from simulator.network.model import Network
from simulator.resolve.destinations import Destination, parse_destination
from simulator.resolve.dns import UnresolvedError, look_up, look_up_service
from simulator.resolve.frontends import FRONTEND_KINDS, cluster_ips, frontend, service_port
from simulator.resolve.hosts import Hosts, Peer
from simulator.resolve.names import DESTINATIONS, find, port_number, protocol_named
from simulator.resolve.zone import DEFAULT_DOMAIN, Zone


class _Target(Struct, frozen=True):
    addresses: Sequence[Address]
    port: int
    protocol: Transport
    lookup: Lookup | None = None


class Resolver:
    """By default, a probe's protocol is that of the Service's port, or else TCP."""

    def __init__(
        self,
        cluster: Cluster,
        network: Network,
        addresses: Mapping[str, Iterable[str]] = {},
        domain: str = DEFAULT_DOMAIN,
    ) -> None:
        self.hosts = Hosts(cluster, network, addresses)
        self._cluster = cluster
        self._network = network
        self._zone = Zone(cluster, domain)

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

        Outside traffic for a pod or a node goes straight to that node. A DNS name gives one probe,
        which holds all of its addresses. Of a pod and a DNS name that are alike, the pod is meant.
        """
        via = self.node(via) if via else next(iter(self._cluster.nodes))
        target = self._target(source, to, via, protocol)
        probes = [
            self._probe(source, target, address, self.hosts.at(address).node or via)
            for address in target.addresses
            if source.address(family) and family_of(address) is family
        ]
        return probes[:1] if target.lookup else probes

    def probe(
        self,
        source: str,
        to: str,
        via: str | None = None,
        protocol: str | None = None,
        family: Family | None = None,
    ) -> Probe:
        """The first connection that the names allow.

        It never guesses a way in, and tries DNS before the names of pods.
        """
        peer = self.senders(source)[0]
        target = self._target(peer, to, via, protocol, is_dns_first=True)
        addresses = [each for each in target.addresses if family in (None, family_of(each))]
        if not addresses:
            raise InputError(f"{parse_destination(to).host} has no {family or 'usable'} address")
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
        return Probe(sender, address, target.port, target.protocol, target.lookup)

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

    def _target(
        self,
        source: Peer,
        text: str,
        via: str | None,
        protocol_name: str | None,
        is_dns_first: bool = False,
    ) -> _Target:
        to = parse_destination(text)
        protocol = protocol_named(protocol_name) or to.protocol
        kind, slash, name = to.host.partition("/")
        if slash and kind in FRONTEND_KINDS:
            return self._of_service(kind, self.service(name), to.port, via, protocol)
        lookup = self._look_up(source, to, is_dns_first or bool(to.protocol))
        if lookup and lookup.services:
            return self._of_name(lookup, to.port, protocol)
        if not to.port:
            raise InputError(f"{to.host!r} needs a port: it should be {DESTINATIONS}")
        addresses = lookup.addresses if lookup else self.hosts.first(to.host).addresses
        return _Target(addresses, port_number(to.port), protocol or Transport.TCP, lookup)

    def _look_up(self, source: Peer, to: Destination, is_dns_first: bool) -> Lookup | None:
        """None if the host is to be read as one of the simulator's own names."""
        if not to.may_be_dns_name:
            return None
        known = next(iter(self.hosts.matching(to.host)), None)
        if known and not (known.pod and is_dns_first):
            return None
        try:
            return look_up(self._zone, to.host, self._cluster.pods.get(source.pod or ""))
        except UnresolvedError as error:
            if not known or to.protocol or error.services:
                raise
            steps = f"{to.host} is taken for pod {known.pod}, but in an application, {error}"
            return Lookup(to.host, (steps,), known.addresses, took_query=False)

    def _of_name(self, lookup: Lookup, port: str, protocol: Transport | None) -> _Target:
        """DNS maps no ports, so the client calls the Service's own number at any address."""
        services = [self._cluster.services[key] for key in reversed(lookup.services)]
        service = next((each for each in services if each.spec.ports), services[0])
        chosen = service_port(service, port, protocol)
        return _Target(
            lookup.addresses, chosen.port, protocol or Transport[chosen.protocol], lookup
        )

    def _of_service(
        self, kind: str, service: Service, port: str, via: str | None, protocol: Transport | None
    ) -> _Target:
        if kind in ("svc", "service") and not cluster_ips(service):
            return self._of_name(look_up_service(self._zone, service.key), port, protocol)
        chosen = service_port(service, port, protocol)
        if kind == "nodeport" and not via:
            nodes = some_of(self._cluster.nodes)
            raise InputError(f"say whose NodePort is meant with --via ({nodes})")
        at_node = self.hosts.first(f"node/{via}").addresses if via else ()
        found = frontend(kind, service, chosen, at_node)
        return _Target(*found, protocol or Transport[chosen.protocol])
