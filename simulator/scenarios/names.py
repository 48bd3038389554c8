"""A scenario's names for hosts and frontends, as addresses."""

import fnmatch
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import Struct

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Key, Service, ServicePort
from proxy.net import (
    Address,
    Family,
    Transport,
    family_of,
    format_address,
    is_loopback,
    parse_address,
)
from simulator.inputs.wording import suggestion
from simulator.model.cluster import Cluster, InputError, Pod, key_of
from simulator.model.outcome import Probe, Sender
from simulator.network.topology import gateway_of
from simulator.resolve.frontends import FRONTEND_KINDS, frontend, require_proxied, service_port
from simulator.resolve.names import OUTSIDE_ADDRESSES, port_number, protocol_named, split_port

_ALWAYS_NAMED = {"outside": OUTSIDE_ADDRESSES, "localhost": ("127.0.0.1", "::1")}


class Host(Struct, frozen=True):
    addresses: tuple[Address, ...]
    # Where it runs; None outside the cluster.
    node: str | None = None
    pod: Key | None = None
    # A node's other addresses are used as a source only when asked for.
    binds_source: bool = False

    def address(self, family: Family) -> Address | None:
        return next((ip for ip in self.addresses if family_of(ip) is family), None)


class Names:
    def __init__(self, cluster: Cluster, addresses: Mapping[str, Iterable[str]] = {}) -> None:
        self._cluster = cluster
        self._hosts: dict[str, Host] = {}
        for pod in cluster.pods.values():
            host = Host(pod.addresses, pod.node, pod.key)
            for name in _pod_names(pod, cluster.namespace):
                self._hosts[name] = host
        for name, node in cluster.nodes.items():
            facts = NodeFacts.of(node)
            gateways = tuple(map(gateway_of, facts.pod_cidrs))
            self._hosts[f"node/{name}"] = Host(facts.ips, name)
            self._hosts[f"gateway/{name}"] = Host(gateways, name, binds_source=True)
        for name, texts in {**_ALWAYS_NAMED, **addresses}.items():
            if name in self._hosts and name in addresses:
                raise InputError(f"addresses.{name}: a pod or node has that name")
            named = Host(tuple(_parse(text, f"addresses.{name}") for text in texts))
            self._hosts.setdefault(name, named)
        self._by_address = {ip: host for host in self._hosts.values() for ip in host.addresses}
        self.by_text = {
            format_address(ip): name for name, host in self._hosts.items() for ip in host.addresses
        }

    def host(self, name: str) -> Host:
        """The first host that a name or pattern matches."""
        return self.hosts(name)[0]

    def senders(self, name: str) -> list[Host]:
        hosts = self.hosts(name)
        if any(map(is_loopback, hosts[0].addresses)):
            raise InputError(f"{name} could be any host's: send from node/NAME to it")
        return hosts

    def hosts(self, name: str) -> list[Host]:
        if name in self._hosts:
            return [self._hosts[name]]
        if "*" in name and (matches := self._pods_matching(name)):
            return matches
        with suppress(ValueError):
            address = parse_address(name)
            owner = self._by_address.get(address, Host(()))
            return [Host((address,), owner.node, owner.pod, binds_source=True)]
        raise InputError(f"no pod, node or address is {name!r}{suggestion(name, self._hosts)}")

    def node(self, name: str) -> str:
        if name not in self._cluster.nodes:
            raise InputError(f"there is no node {name!r}{suggestion(name, self._cluster.nodes)}")
        return name

    def service(self, name: str) -> Service:
        services, namespace = self._cluster.services, self._cluster.namespace
        if key_of(name, namespace) not in services:
            known = (key.removeprefix(f"{namespace}/") for key in services)
            raise InputError(f"there is no Service {name!r}{suggestion(name, known)}")
        return services[key_of(name, namespace)]

    def probes(
        self, source: Host, to: str, family: Family, via: str | None, protocol: str | None
    ) -> list[Probe]:
        """One for each address that `to` has in the family."""
        source_address = source.address(family)
        entry = self.node(via) if via else next(iter(self._cluster.nodes))
        addresses, port, transport = self._destination(to, entry, protocol_named(protocol))
        return [
            Probe(self._sender(source, source_address, address, entry), address, port, transport)
            for address in addresses
            if source_address and family_of(address) is family
        ]

    def _sender(self, host: Host, address: Address, destination: Address, entry: str) -> Sender:
        if host.pod:
            return Sender(pod=host.pod)
        if host.node:
            return Sender(node=host.node, address=address if host.binds_source else None)
        owner = self._by_address.get(destination)
        return Sender(address=address, via=owner.node if owner and owner.node else entry)

    def _destination(
        self, to: str, entry: str, protocol: Transport | None
    ) -> tuple[Iterable[Address], int, Transport]:
        name, port = split_port(to)
        kind, _, service_name = name.partition("/")
        if kind not in FRONTEND_KINDS:
            if not port:
                raise InputError(f"{to!r} needs a port, as in node/node-1:80")
            return self.host(name).addresses, port_number(port), protocol or Transport.TCP
        service = self.service(service_name)
        require_proxied(service)
        chosen = _service_port(service, port, protocol)
        addresses, number = frontend(kind, service, chosen, self.host(f"node/{entry}").addresses)
        return addresses, number, protocol or Transport[chosen.protocol]

    def _pods_matching(self, pattern: str) -> list[Host]:
        pattern = key_of(pattern.removeprefix("pod/"), self._cluster.namespace)
        return [self._hosts[f"pod/{key}"] for key in fnmatch.filter(self._cluster.pods, pattern)]


def _pod_names(pod: Pod, namespace: str) -> tuple[str, ...]:
    short = pod.key.removeprefix(f"{namespace}/")
    return f"pod/{pod.key}", f"pod/{short}", pod.key, short


def _parse(text: str, place: str) -> Address:
    try:
        return parse_address(text)
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _service_port(service: Service, port: str, protocol: Transport | None) -> ServicePort:
    """A number or a protocol may be one that the Service doesn't use."""
    for wanted in (protocol, None):
        with suppress(InputError):
            return service_port(service, port, wanted)
    return ServicePort(port=port_number(port)) if port.isdigit() else service_port(service, port)
