"""The hosts of a simulated cluster, and the proxy on each.

Every node holding every Service's rules would take hours on a large cluster. So only the first
nodes to start are *whole*. The proxy on any other is told of a Service once a packet names it.
"""

from collections.abc import Iterable, Set
from functools import cached_property

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.cluster.objects import Changes, Key
from proxy.daemon.supervisor import FatalError
from proxy.settings import Settings
from simulator.model.cluster import Cluster, InputError
from simulator.model.outcome import Hop
from simulator.model.systems import mode_on
from simulator.network.model import Network
from simulator.network.topology import uplink_addresses
from simulator.running.directory import Directory
from simulator.running.node_proxy import NodeProxy, changes_between
from simulator.walk.linux import LinuxHost

# Summed over the whole nodes. It takes about half a second to write their rules.
_MOST_WHOLE_SERVICES = 3000


class Fleet:
    def __init__(self, cluster: Cluster, settings: Settings, network: Network) -> None:
        self.cluster = cluster
        self.settings = settings
        self.network = network
        self.hosts: dict[str, LinuxHost] = {}
        self.proxies: dict[str, NodeProxy] = {}
        # How many more nodes may start whole.
        self.room = max(1, _MOST_WHOLE_SERVICES // (len(cluster.services) or 1))
        # What each node that isn't whole has been told of.
        self._told: dict[str, set[Key]] = {}

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.cluster)

    @property
    def is_whole(self) -> bool:
        """Whether every node is, counting those that have yet to start."""
        return not self._told and self.room >= len(self.cluster.nodes) - len(self.hosts)

    def host(self, node: str) -> LinuxHost:
        if node not in self.hosts:
            self.tell(node, frozenset())
        return self.hosts[node]

    def install(self, node: str, kernel: FakeKernel) -> LinuxHost:
        self._remove(node)
        self.hosts[node] = LinuxHost(node, kernel, self.network)
        return self.hosts[node]

    def tell(self, node: str, keys: Set[Key]) -> bool:
        """Have a node hold these Services' rules. Whether it lacked any."""
        if node not in self.hosts:
            self.room -= 1
            told = None if self.room >= 0 else {*keys, *self._on_nodes}
            self.start(node, self.install(node, FakeKernel()).kernel, told)
            return True
        if node not in self._told or not (new := keys - self._told[node]):
            return False
        self._told[node] |= new
        self.proxies[node].sync(self.cluster, self.directory.news_of(new))
        self.hosts[node].forget()
        return True

    def catch_up(self, hops: Iterable[Hop]) -> bool:
        """Tell each node of the Services that these hops name there. Whether any was news."""
        if not self._told:
            return False
        told, is_named = self._told, self.directory.names_a_service
        met = {(hop.node, hop.header) for hop in hops if not hop.site and hop.node in told}
        named = (each for each in met if is_named(each[1]))
        return bool(sum(self.tell(node, self.directory.named_in(header)) for node, header in named))

    def make_whole(self, node: str) -> None:
        if node not in self.hosts:
            self.start(node, self.install(node, FakeKernel()).kernel)
        self.tell(node, self.cluster.services.keys())
        self._told.pop(node, None)

    def update(self, cluster: Cluster, network: Network) -> None:
        for name in list(self._told):
            self.make_whole(name)
        old, self.cluster, self.network = self.cluster, cluster, network
        for name in ("directory", "_on_nodes"):
            vars(self).pop(name, None)
        changes = changes_between(old, cluster)
        for name, host in list(self.hosts.items()):
            host.network = network
            host.forget()
            if _identity(old, name) != _identity(cluster, name):
                self._remove(name)
            elif name in self.proxies:
                self.proxies[name].sync(cluster, changes)

    @cached_property
    def _on_nodes(self) -> set[Key]:
        """These bear on packets that don't name them, if IPVS mode binds a neighbour's address."""
        return self.directory.at(self.network.nodes)

    def start(self, node: str, kernel: FakeKernel, told: set[Key] | None = None) -> None:
        """A proxy for the Services that it is `told` of, or else for all."""
        cluster, settings = self.cluster, self.settings
        if (mode := mode_on(cluster, settings, node)) != settings.mode:
            settings = replace(settings, mode=mode, localhost_relay=False)
        news: Changes | None = None
        if told is not None:
            self._told[node] = told
            news = replace(self.directory.news_of(told), service_cidrs=dict(cluster.service_cidrs))
        try:
            self.proxies[node] = NodeProxy(node, kernel, cluster, settings, news)
        except FatalError as error:
            self._remove(node)
            raise InputError(f"the proxy would not start: {error}") from None

    def _remove(self, node: str) -> None:
        for each in (self.hosts, self.proxies, self._told):
            each.pop(node, None)


def _identity(cluster: Cluster, name: str) -> object:
    node = cluster.nodes.get(name)
    return node and (uplink_addresses(node), node.spec.pod_cidrs, node.metadata.labels.os)
