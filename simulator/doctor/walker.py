"""Walks connections through one real node's rules. What happens beyond the node isn't known."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from proxy.backends.nftables.sets import TABLE_NAME
from proxy.cluster.objects import Node, NodeSpec
from proxy.net import Address, Transport, format_address, format_host_port
from proxy.plan.model import Source
from proxy.settings import Settings
from simulator.dumps.dump import Dump
from simulator.dumps.simulation import simulate_dumps
from simulator.model.cluster import Cluster, Pod
from simulator.model.outcome import Action, Cause, Header, Outcome, Site, Verdict
from simulator.network.fabric import Route
from simulator.network.sysctls import BRIDGE_NETFILTER, FORWARDING
from simulator.network.wiring import LOOPBACK
from simulator.walk.branch import Branch
from simulator.walk.doubts import explore
from simulator.walk.packet import Ended, Packet

Socket: TypeAlias = tuple[Address, int]

_SOURCE_PORT = 40000
# Rules that choose in more ways than this are no proxy's.
_MOST_WAYS = 100_000


class Client(NamedTuple):
    # The class of source that it stands for.
    source: Source
    # Such as "a pod".
    label: str
    # None for the node, which chooses by the route.
    address: Address | None = None
    # The one that its packets come in by.
    interface: str = ""
    port: int = _SOURCE_PORT


class Ending(NamedTuple):
    verdict: Verdict
    cause: Cause
    reason: str


class Way(Struct, gc=False):
    """One way in which a connection can go."""

    branch: Branch
    sent: Header
    # The request, as it left the node or ended there.
    seen: Header
    # The interface that it left by. Empty if it didn't leave.
    exit: str = ""
    # None if it got through, and so did the reply, where that was walked.
    ending: Ending | None = None
    is_reply_lost: bool = False
    # The last that was chosen for the packet that ended.
    route: Route | None = None

    @property
    def endpoint(self) -> Socket | None:
        """Where it was translated to. A rule may also rewrite a packet for a moment, before NAT."""
        has_arrived_elsewhere = not self.ending and self.seen[2:] != self.sent[2:]
        return self.seen[2:] if has_arrived_elsewhere or self.rule_for(Action.DNAT) else None

    @property
    def is_masqueraded(self) -> bool:
        return self.seen.source != self.sent.source

    @property
    def ended_by(self) -> Site | None:
        """The rule that refused it, or that isn't modelled."""
        is_by_rule = self.ending and self.ending.cause is Cause.RULE
        sites = (hop.site for hop in reversed(self.branch.hops) if is_by_rule)
        return next(filter(None, sites), None)

    def rule_for(self, action: Action) -> Site | None:
        """The rule that had the request translated or masqueraded."""
        site = None
        for hop in self.branch.hops:
            if hop.action is action:
                return site
            site = hop.site or site
        return None

    def rules_met(self, *hooks: str) -> list[Site]:
        return [hop.site for hop in self.branch.hops if hop.site and hop.hook in hooks]


class Walker:
    def __init__(
        self, dump: Dump, node: Node, settings: Settings, pods: Iterable[Address] = ()
    ) -> None:
        """It takes the dump's kernel over. `pods` are addresses that must lie behind the node."""
        # Many network plugins ignore the podCIDRs, so only the routes say where pods are.
        cluster = Cluster(nodes={node.key: replace(node, spec=NodeSpec())})
        cluster.pods = {each.hex(): Pod(each.hex(), node.key, (each,)) for each in pods}
        # A client that affinity has pinned would seem to lack the other endpoints.
        for (table, _), pins in dump.kernel.nftables.dynamic.items():
            if table.name == TABLE_NAME:
                pins.clear()
        dumps = {node.key: _with_good_settings(dump)}
        self.host = simulate_dumps(cluster, settings, dumps, rules_only=True).host(node.key)
        self.wiring = self.host.network.wiring[node.key]
        self.assumptions = cluster.assumptions

    def ways(
        self, client: Client, protocol: Transport, to: Socket, with_replies: bool = False
    ) -> Iterator[Way]:
        source = client.address or self.host.source_for(to[0])
        header = Header(source or to[0], client.port, *to)
        walk = partial(self._walk, protocol, header, client.interface, with_replies)
        branch: Branch | None = Branch()
        for _ in range(_MOST_WAYS):
            if branch is None:
                return
            way = walk(branch)
            if way.ending and way.ending.verdict is Verdict.UNKNOWN:
                yield from _whichever_way_doubts_fall(walk)
                return
            yield way
            branch = branch.following()

    def _walk(
        self, protocol: Transport, header: Header, entrance: str, with_reply: bool, branch: Branch
    ) -> Way:
        way = Way(branch, header, header)
        request = latest = Packet(branch, protocol, header)
        try:
            way.exit = self._cross(request, entrance)
            if with_reply:
                way.is_reply_lost = True
                is_datagram = protocol is Transport.UDP
                reply = latest = Packet(
                    branch, protocol, request.header.reversed(), True, is_datagram
                )
                self._cross(reply, way.exit)
                if reply.header != header.reversed():
                    raise Ended(Verdict.DROPPED, Cause.STRAY_REPLY, "it is not translated back")
                way.is_reply_lost = False
        except Ended as ended:
            way.ending, way.route = Ending(*ended.args), latest.route
        way.seen = request.header
        return way

    def _cross(self, packet: Packet, entrance: str) -> str:
        leaves_by = self.host.receive(packet, entrance) if entrance else self.host.send(packet)
        while leaves_by == LOOPBACK:
            leaves_by = self.host.loop_back(packet)
        return leaves_by or ""


def _with_good_settings(dump: Dump) -> Dump:
    """Forwarding and bridges are judged apart. Left as they are, they would hide other causes."""
    names = [name for name in dump.sysctls if name.endswith(".forwarding")]
    names += [*FORWARDING.values(), *BRIDGE_NETFILTER.values()]
    links = {name: replace(link, has_hairpin=True) for name, link in dump.fabric.links.items()}
    sysctls = dump.sysctls | dict.fromkeys(names, 1)
    fabric = replace(dump.fabric, links=links)
    return replace(dump, sysctls=sysctls, fabric=fabric)


def _whichever_way_doubts_fall(walk: Callable[[Branch], Way]) -> list[Way]:
    """A way stays unknown only if it matters whether a rule that isn't modelled matches."""
    ways: dict[Branch, Way] = {}

    def outcome_of(branch: Branch) -> Outcome:
        way = ways[branch] = walk(branch)
        return Outcome(
            verdict=way.ending.verdict if way.ending else Verdict.DELIVERED,
            probability=branch.probability,
            destination=None if way.ending else format_host_port(*way.seen[2:]),
            source=None if way.ending else format_address(way.seen.source),
        )

    return [ways[branch] for branch, _ in explore(outcome_of)]
