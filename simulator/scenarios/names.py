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
from simulator.cluster import Cluster, InputError, Pod
from simulator.inputs.wording import suggestion
from simulator.outcome import Probe, Sender

_ALWAYS_NAMED = {
    "outside": ("203.0.113.10", "2001:db8:ffff::10"),
    "localhost": ("127.0.0.1", "::1"),
}
_FRONTEND_KINDS = ("svc", "lb", "external", "nodeport")


class Host(Struct, frozen=True):
    addresses: tuple[Address, ...]
    # Where it runs; None outside the cluster.
    node: str | None = None
    pod: Key | None = None
    # A node's other addresses are used as a source only when asked for.
    binds_source: bool = False

    def address(self, family: Family) -> Address | None:
        return next((ip for ip in self.addresses if family_of(ip) is family), None)


def key_of(name: str) -> Key:
    return name if "/" in name else f"default/{name}"


def split_port(text: str) -> tuple[str, str]:
    """`HOST:PORT` or `[IPv6]:PORT`. The port is empty if there is none."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and not host.startswith("[")):
        return text, ""
    return host.strip("[]"), port


class Names:
    def __init__(self, cluster: Cluster, addresses: Mapping[str, Iterable[str]] = {}) -> None:
        self._cluster = cluster
        self._hosts: dict[str, Host] = {}
        for pod in cluster.pods.values():
            host = Host(pod.addresses, pod.node, pod.key)
            for name in _pod_names(pod):
                self._hosts[name] = host
        for name, node in cluster.nodes.items():
            facts = NodeFacts.of(node)
            gateways = tuple(_after(cidr.first) for cidr in facts.pod_cidrs)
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

    def sender(self, name: str) -> Host:
        host = self.host(name)
        if any(map(is_loopback, host.addresses)):
            raise InputError(f"{name} could be any host's: send from node/NAME to it")
        return host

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
        services = self._cluster.services
        if key_of(name) not in services:
            known = (key.removeprefix("default/") for key in services)
            raise InputError(f"there is no Service {name!r}{suggestion(name, known)}")
        return services[key_of(name)]

    def probes(
        self, source: Host, to: str, family: Family, via: str | None, protocol: str | None
    ) -> list[Probe]:
        """One for each address that `to` has in the family."""
        source_address = source.address(family)
        entry = self.node(via) if via else next(iter(self._cluster.nodes))
        addresses, port, usual_protocol = self._destination(to, entry, protocol)
        transport = Transport[protocol or usual_protocol]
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
        self, to: str, entry: str, protocol: str | None
    ) -> tuple[Iterable[Address], int, str]:
        name, port = split_port(to)
        if not port:
            raise InputError(f"{to!r} needs a port, as in svc/web:80")
        kind, _, service_name = name.partition("/")
        if kind not in _FRONTEND_KINDS:
            return self.host(name).addresses, port_number(port), "TCP"
        service = self.service(service_name)
        service_port = _service_port(service, port, protocol)
        if kind == "nodeport":
            if not service_port.node_port:
                raise InputError(f"Service {service.key} has no NodePort for port {port}")
            node = self.host(f"node/{entry}")
            return node.addresses, service_port.node_port, service_port.protocol
        return _frontend_addresses(service, kind), service_port.port, service_port.protocol

    def _pods_matching(self, pattern: str) -> list[Host]:
        keys = fnmatch.filter(self._cluster.pods, key_of(pattern.removeprefix("pod/")))
        return [self._hosts[f"pod/{key}"] for key in keys]


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 6 and 0 < int(text) < 65536):
        raise InputError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _pod_names(pod: Pod) -> tuple[str, ...]:
    short = pod.key.removeprefix("default/")
    return f"pod/{pod.key}", f"pod/{short}", pod.key, short


def _after(address: Address) -> Address:
    return (int.from_bytes(address) + 1).to_bytes(len(address))


def _parse(text: str, place: str) -> Address:
    try:
        return parse_address(text)
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _service_port(service: Service, port: str, protocol: str | None) -> ServicePort:
    """A number may be a port that the Service doesn't use."""
    matches = [entry for entry in service.spec.ports if port in (entry.name, str(entry.port))]
    if matches:
        return min(matches, key=lambda entry: entry.protocol != (protocol or "TCP"))
    if port.isdigit():
        return ServicePort(port=port_number(port))
    names = (entry.name for entry in service.spec.ports)
    raise InputError(f"Service {service.key} has no port {port!r}{suggestion(port, names)}")


def _frontend_addresses(service: Service, kind: str) -> list[Address]:
    texts, what = {
        "svc": (service.spec.cluster_ips, "ClusterIP"),
        "external": (service.spec.external_ips, "externalIP"),
        "lb": ([entry.ip for entry in service.status.load_balancer.ingress], "load balancer IP"),
    }[kind]
    addresses = []
    for text in texts:
        with suppress(ValueError):
            addresses.append(parse_address(text))
    if not addresses:
        raise InputError(f"Service {service.key} has no {what}")
    return addresses
