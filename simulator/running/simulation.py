"""A cluster whose nodes run the real planner and backend over fake kernels."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from random import Random

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.daemon.supervisor import FatalError
from proxy.net import Address, Transport, family_of, format_address
from proxy.plan.localhost import relay_address
from proxy.settings import Settings
from simulator.model.cluster import Cluster, InputError
from simulator.model.outcome import Cause, Header, Outcome, Probe, Sender, Verdict
from simulator.model.systems import mode_on
from simulator.network.model import OUTSIDE, Network, Station
from simulator.network.topology import lay_out, uplink_addresses
from simulator.policy.enforcement import enforce
from simulator.policy.lookup import Asking, ask
from simulator.policy.plugin import Plugin
from simulator.resolve.names import find
from simulator.resolve.owners import Owners
from simulator.resolve.resolver import Resolver
from simulator.running.node_proxy import NodeProxy, changes_between
from simulator.walk.branch import Branch
from simulator.walk.journey import Journey
from simulator.walk.linux import LinuxHost
from simulator.walk.packet import Packet

_EPHEMERAL_PORTS = range(40000, 61000)


class Simulation:
    """A node's proxy starts when a packet first reaches the node, or its kernel is asked for."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        seed: int = 0,
        network: Network | None = None,
        network_policy: bool = False,
    ) -> None:
        self.plugin = Plugin(cluster) if network_policy else None
        self.cluster = cluster
        self.settings = settings
        self.network = network or lay_out(cluster, settings)
        # The ending that the latest `send` took.
        self.sent: Outcome | None = None
        self._random = Random(seed)
        self._sends = 0
        self._hosts: dict[str, LinuxHost] = {}
        self._proxies: dict[str, NodeProxy] = {}

    @property
    def resolver(self) -> Resolver:
        return Resolver(self.cluster, self.network)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.cluster, self.network, self.settings)

    def trace(self, probe: Probe) -> list[Outcome]:
        """Every way in which a connection can end, the likeliest first. It changes nothing."""
        return _merged([outcome for _, outcome in self._branches(probe)])

    def every_way(self, probe: Probe) -> list[Outcome]:
        """The endings that any answer to what the input leaves open could give, unmerged."""
        return self._journey(probe).every_way()

    def send(self, probe: Probe, to: str | None = None) -> list[Outcome]:
        """Trace a connection, and then let one of its endings happen: `sent` tells which.

        It is chosen at random, unless some ending is delivered to the IP:PORT given as `to`.
        """
        branches = list(self._branches(probe))
        options = [each for each in branches if to and each[1].destination == to] or branches
        weights = [outcome.probability for _, outcome in options]
        branch, self.sent = self._random.choices(options, weights)[0]
        branch.commit()
        self._sends += 1
        return _merged([outcome for _, outcome in branches])

    def send_more(self, probe: Probe) -> Outcome:
        """Send data on the TCP connection that `send` opened from this sender's port."""
        branch, outcome = replace(self._journey(probe), is_established=True).branches()[0]
        branch.commit()
        return outcome

    def connection_counts(self) -> Counter[tuple[str, ...]]:
        """What `--service-metrics` shows, summed over the nodes."""
        return sum((Counter(each.counts()) for each in self._proxies.values()), Counter())

    def update(self, cluster: Cluster) -> None:
        """Let every proxy see the difference from another Cluster object, and sync."""
        old, self.cluster = self.cluster, cluster
        self.network = lay_out(cluster, self.settings)
        vars(self).pop("owners", None)
        self.plugin = self.plugin and Plugin(cluster)
        changes = changes_between(old, cluster)
        for name, host in list(self._hosts.items()):
            host.network = self.network
            host.forget()
            if _identity(old, name) != _identity(cluster, name):
                del self._hosts[name]
                self._proxies.pop(name, None)
            elif name in self._proxies:
                self._proxies[name].sync(cluster, changes)

    def restart_proxy(self, node: str) -> None:
        self._start_proxy(node, self.kernel(node))

    def wait(self, seconds: float) -> None:
        for host in self._hosts.values():
            host.kernel.clock.advance(seconds)
        for name, proxy in self._proxies.items():
            proxy.tidy()
            self._hosts[name].forget()

    def kernel(self, node: str) -> FakeKernel:
        """A node's kernel, to read or alter. Ask again for each alteration that follows a trace."""
        find("node", node, self.cluster.nodes)
        self.forget(node)
        return self.host(node).kernel

    def forget(self, node: str) -> None:
        """Have a node read its kernel and the network afresh."""
        self.host(node).forget()

    def install(self, node: str, kernel: FakeKernel | None = None) -> LinuxHost:
        """Give a node a kernel that no proxy writes to: an empty one, or one with others' rules."""
        self._proxies.pop(node, None)
        self._hosts[node] = LinuxHost(node, kernel or FakeKernel(), self.network)
        return self._hosts[node]

    def header(self, probe: Probe) -> Header:
        """The addresses and ports of the first packet that a probe sends."""
        sender = probe.sender
        source = sender.address or self._source(self._station(sender), probe.address)
        if source is None or len(source) != len(probe.address):
            who = sender.pod or sender.node or "the client"
            family, target = family_of(probe.address), format_address(probe.address)
            raise InputError(f"{who} has no {family} address to reach {target} from")
        port = sender.port or _EPHEMERAL_PORTS[self._sends % len(_EPHEMERAL_PORTS)]
        return Header(source, port, probe.address, probe.port)

    def host(self, node: str) -> LinuxHost:
        if node not in self._hosts:
            self._start_proxy(node, self.install(node).kernel)
        return self._hosts[node]

    def mode_on(self, node: str) -> str:
        return mode_on(self.cluster, self.settings, node)

    def _branches(self, probe: Probe) -> Iterator[tuple[Branch, Outcome]]:
        if (plugin := self.plugin) is None or plugin.is_idle:
            return self._walks(probe)
        sender = self.cluster.pods.get(probe.sender.pod or "")
        asking = ask(plugin, probe, sender, self.trace) if sender else Asking()
        if asking.failure:
            return iter([(Branch(), asking.failure)])
        return (
            (branch, asking.then(enforce(plugin, outcome, probe, sender)))
            for branch, outcome in self._walks(probe)
        )

    def _start_proxy(self, node: str, kernel: FakeKernel) -> None:
        settings = self.settings
        if (mode := self.mode_on(node)) != settings.mode:
            settings = replace(settings, mode=mode, localhost_relay=False)
        try:
            self._proxies[node] = NodeProxy(node, kernel, self.cluster, settings)
        except FatalError as error:
            del self._hosts[node]
            self._proxies.pop(node, None)
            raise InputError(f"the proxy would not start: {error}") from None

    def _walks(self, probe: Probe) -> Iterator[tuple[Branch, Outcome]]:
        if probe.lookup is None:
            return iter(self._journey(probe).branches())
        addresses = probe.addresses
        return (
            (branch, replace(outcome, probability=outcome.probability / len(addresses)))
            for address in addresses
            for branch, outcome in self._journey(replace(probe, address=address)).branches()
        )

    def _journey(self, probe: Probe) -> Journey:
        client, header = self._station(probe.sender), self.header(probe)
        via, name = probe.sender.via, probe.lookup.outside_name if probe.lookup else ""
        relay = self._relay if self.settings.localhost_relay else None
        owner = probe.sender.user, probe.sender.group
        return Journey(
            self.network, self.host, client, probe.protocol, header, via, name, relay, owner
        )

    def _relay(self, packet: Packet) -> Header | None:
        _, source_port, address, port = packet.header
        host, is_tcp = self._hosts[packet.host.name], packet.protocol is Transport.TCP
        if not is_tcp or address != relay_address(packet.family, self.settings):
            return None
        if host.name not in self._proxies:
            reason = "the proxy relays NodePorts on localhost itself, so no rule shows where to"
            packet.end(Verdict.UNKNOWN, Cause.NO_LISTENER, reason)
        relay = self._proxies[host.name].relays.get(packet.family)
        endpoint = relay and relay.choose(port, packet.branch, host.kernel.clock.now)
        if not endpoint or not (source := host.source_for(endpoint.address)):
            return None
        return Header(source, source_port, endpoint.address, endpoint.port)

    def _station(self, sender: Sender) -> Station:
        if sender.pod:
            pod = find("pod", sender.pod, self.cluster.pods)
            return Station(pod.node, "" if pod.host_network else pod.key)
        if sender.node or not sender.address or sender.address in self.network.gateways:
            return Station(sender.node) if sender.node else OUTSIDE
        node = self.network.node_of_pod(sender.address)
        return Station(node, format_address(sender.address)) if node else OUTSIDE

    def _source(self, client: Station, destination: Address) -> Address | None:
        if client.pod:
            addresses = self.cluster.pods[client.pod].addresses
            return next((own for own in addresses if len(own) == len(destination)), None)
        return self.host(client.node).source_for(destination) if client.node else None


def _identity(cluster: Cluster, name: str) -> object:
    node = cluster.nodes.get(name)
    return node and (uplink_addresses(node), node.spec.pod_cidrs, node.metadata.labels.os)


def _merged(outcomes: list[Outcome]) -> list[Outcome]:
    if len(outcomes) == 1:
        return outcomes
    endings: dict[object, Outcome] = {}
    for outcome in sorted(outcomes, key=_likeliest_first):
        is_delivered = outcome.verdict is Verdict.DELIVERED
        where = outcome.destination if is_delivered else outcome.hops[-1].node
        key = outcome.verdict, where, outcome.source, outcome.reason, outcome.caveats
        if known := endings.get(key):
            outcome = replace(known, probability=known.probability + outcome.probability)
        endings[key] = outcome
    return sorted(endings.values(), key=_likeliest_first)


def _likeliest_first(outcome: Outcome) -> float:
    # Rounded, so that equal shares keep the order of the rules whatever sums they came from.
    return -round(outcome.probability, 7)
