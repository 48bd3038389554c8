"""A cluster whose nodes run the real planner and backend over fake kernels."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from random import Random

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.net import Address, Transport, family_of, format_address
from proxy.plan.localhost import relay_address
from proxy.settings import Settings
from simulator.model.cluster import Cluster, InputError
from simulator.model.outcome import Cause, Header, Outcome, Probe, Sender, Verdict
from simulator.model.systems import mode_on
from simulator.network.model import OUTSIDE, Network, Station
from simulator.network.topology import lay_out
from simulator.policy.enforcement import enforce
from simulator.policy.lookup import Asking, ask
from simulator.policy.plugin import Plugin
from simulator.resolve.names import find
from simulator.resolve.owners import Owners
from simulator.resolve.resolver import Resolver
from simulator.running.fleet import Fleet
from simulator.walk.branch import Branch
from simulator.walk.doubts import Walked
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
        self.fleet = Fleet(cluster, settings, network or lay_out(cluster, settings))
        # The nodes whose kernels have been handed in or out, and so may hold anything.
        self.opened: set[str] = set()
        # The ending that the latest `send` took.
        self.sent: Outcome | None = None
        self._random = Random(seed)
        self._sends = 0

    @property
    def cluster(self) -> Cluster:
        return self.fleet.cluster

    @property
    def settings(self) -> Settings:
        return self.fleet.settings

    @property
    def network(self) -> Network:
        return self.fleet.network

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
        if not self.fleet.is_whole:
            self._explore(probe)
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
        return sum((Counter(each.counts()) for each in self.fleet.proxies.values()), Counter())

    def update(self, cluster: Cluster) -> None:
        """Let every proxy see the difference from another Cluster object, and sync."""
        self.fleet.update(cluster, lay_out(cluster, self.settings))
        vars(self).pop("owners", None)
        self.plugin = self.plugin and Plugin(cluster)

    def restart_proxy(self, node: str) -> None:
        self.fleet.start(node, self.kernel(node))

    def wait(self, seconds: float) -> None:
        for host in self.fleet.hosts.values():
            host.kernel.clock.advance(seconds)
        for name, proxy in self.fleet.proxies.items():
            proxy.tidy()
            self.forget(name)

    def kernel(self, node: str) -> FakeKernel:
        """A node's kernel, to read or alter. Ask again for each alteration that follows a trace."""
        find("node", node, self.cluster.nodes)
        self.opened.add(node)
        self.fleet.make_whole(node)
        self.forget(node)
        return self.host(node).kernel

    def forget(self, node: str) -> None:
        """Have a node read its kernel and the network afresh."""
        self.host(node).forget()

    def install(self, node: str, kernel: FakeKernel | None = None) -> LinuxHost:
        """Give a node a kernel that no proxy writes to: an empty one, or one with others' rules."""
        self.opened.add(node)
        return self.fleet.install(node, kernel or FakeKernel())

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
        return self.fleet.host(node)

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

    def _walks(self, probe: Probe) -> Iterator[tuple[Branch, Outcome]]:
        if probe.lookup is None:
            return iter(self._explore(probe))
        addresses = probe.addresses
        return (
            (branch, replace(outcome, probability=outcome.probability / len(addresses)))
            for address in addresses
            for branch, outcome in self._explore(replace(probe, address=address))
        )

    def _explore(self, probe: Probe) -> list[Walked]:
        """A walk counts only if each node that it met knew the Services that it named there."""
        while True:
            walked = self._journey(probe).branches()
            if not self.fleet.catch_up(hop for branch, _ in walked for hop in branch.hops):
                return walked

    def _journey(self, probe: Probe) -> Journey:
        client, header = self._station(probe.sender), self.header(probe)
        via, name = probe.sender.via, probe.lookup.outside_name if probe.lookup else ""
        relay = self._relay if self.settings.localhost_relay else None
        owner = probe.sender.user, probe.sender.group
        return Journey(
            self.network, self.fleet.host, client, probe.protocol, header, via, name, relay, owner
        )

    def _relay(self, packet: Packet) -> Header | None:
        _, source_port, address, port = packet.header
        host, is_tcp = self.host(packet.host.name), packet.protocol is Transport.TCP
        if not is_tcp or address != relay_address(packet.family, self.settings):
            return None
        if host.name not in self.fleet.proxies:
            reason = "the proxy relays NodePorts on localhost itself, so no rule shows where to"
            packet.end(Verdict.UNKNOWN, Cause.NO_LISTENER, reason)
        relay = self.fleet.proxies[host.name].relays.get(packet.family)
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
        if not client.node:
            return None
        self.fleet.tell(client.node, self.fleet.directory.at([destination]))
        return self.host(client.node).source_for(destination)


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
