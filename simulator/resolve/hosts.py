"""The names for whatever has an address: a pod, a node, or a host outside the cluster."""

import fnmatch
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Key
from proxy.net import Address, Family, family_of, format_address, parse_address
from simulator.model.addresses import address_or_none
from simulator.model.cluster import Cluster, InputError, Pod, key_of
from simulator.network.model import Network
from simulator.network.topology import gateway_of
from simulator.resolve.names import HOSTS, find, near_miss
from simulator.resolve.workloads import pods_of_workload

_ALWAYS_NAMED = {
    "outside": ("203.0.113.10", "2001:db8:ffff::10"),
    "localhost": ("127.0.0.1", "::1"),
}


class Peer(Struct, frozen=True):
    """What a host's name stands for."""

    addresses: tuple[Address, ...]
    # Where it runs; None outside the cluster.
    node: str | None = None
    pod: Key | None = None
    # Whether it sends from these addresses, rather than from those that its routes choose.
    binds_source: bool = False

    def address(self, family: Family) -> Address | None:
        return next((ip for ip in self.addresses if family_of(ip) is family), None)


class Hosts:
    def __init__(
        self, cluster: Cluster, network: Network, addresses: Mapping[str, Iterable[str]] = {}
    ) -> None:
        """`addresses` gives more names, for hosts outside the cluster."""
        self._cluster = cluster
        self._network = network
        for name in filter(self._in_cluster, addresses):
            raise InputError(f"addresses.{name}: a pod or node has that name")
        self._outsiders = {
            name: Peer(tuple(_parse(text, f"addresses.{name}") for text in texts))
            for name, texts in {**_ALWAYS_NAMED, **addresses}.items()
        }

    def first(self, name: str) -> Peer:
        return self.named(name)[0]

    def named(self, name: str) -> list[Peer]:
        """Every host that a name or pattern matches, of which there is at least one."""
        if peers := self.matching(name):
            return peers
        kind, _, rest = name.partition("/")
        if kind == "pod":
            find("pod", key_of(rest, self._cluster.namespace), self._cluster.pods)
        elif kind in ("node", "gateway"):
            find("node", rest, self._cluster.nodes)
        near = near_miss(name, self.names.values()) or f"; it should be {HOSTS}"
        raise InputError(f"no pod, node or address is {name!r}{near}")

    def matching(self, name: str) -> list[Peer]:
        if peer := self._in_cluster(name) or self._outsiders.get(name):
            return [peer]
        if address := address_or_none(name):
            return [self.at(address)]
        if "*" not in name:
            return [_peer(pod) for pod in pods_of_workload(self._cluster, name)]
        pods = self._cluster.pods
        pattern = key_of(name.removeprefix("pod/"), self._cluster.namespace)
        return [_peer(pods[key]) for key in fnmatch.filter(pods, pattern)]

    def at(self, address: Address) -> Peer:
        """An address that is a pod's or a node's stands for that pod or node."""
        if station := self._network.pods.get(address):
            return Peer((address,), station.node, station.pod, binds_source=True)
        return Peer((address,), self._network.holder_of(address), binds_source=True)

    @cached_property
    def names(self) -> dict[str, str]:
        """The shortest name for each address, which is given as text."""
        cluster = self._cluster
        names = [key.removeprefix(f"{cluster.namespace}/") for key in cluster.pods]
        names += [f"{kind}/{node}" for node in cluster.nodes for kind in ("node", "gateway")]
        return {
            format_address(address): name
            for name in (*names, *self._outsiders)
            for address in self.first(name).addresses
        }

    def _in_cluster(self, name: str) -> Peer | None:
        cluster = self._cluster
        kind, _, rest = name.partition("/")
        if kind in ("node", "gateway") and rest in cluster.nodes:
            facts = NodeFacts.of(cluster.nodes[rest])
            gateways = Peer(tuple(map(gateway_of, facts.pod_cidrs)), rest, binds_source=True)
            return Peer(facts.ips, rest) if kind == "node" else gateways
        keys = (key_of(each, cluster.namespace) for each in (name.removeprefix("pod/"), name))
        return next((_peer(cluster.pods[key]) for key in keys if key in cluster.pods), None)


def _peer(pod: Pod) -> Peer:
    return Peer(pod.addresses, pod.node, pod.key)


def _parse(text: str, place: str) -> Address:
    try:
        return parse_address(text)
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
