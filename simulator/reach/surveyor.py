"""How much of a client's traffic gets through to a target.

Endpoints that policy can't tell apart are judged once, and so are clients.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from proxy.net import Address, Transport, format_address
from proxy.settings import Settings
from simulator.inputs.wording import some_of
from simulator.model.addresses import cidrs_in
from simulator.model.cluster import Cluster
from simulator.model.pods import Pod
from simulator.policy.model import Direction
from simulator.policy.plugin import Judgement, Passage, Plugin, Ruling, port_names
from simulator.reach.legs import Leg, Legs
from simulator.reach.outside import outside_clients, outside_probes
from simulator.reach.targets import Target, sockets_of

NOT_EXPOSED = "it is not exposed outside the cluster"
_FILTERED = "allows it"
_NO_FAMILY = "it has no address of the client's IP family"


class Reach(StrEnum):
    WHOLLY = "wholly"
    PARTLY = "partly"
    NOT_AT_ALL = "not at all"


class Access(Struct, frozen=True, cache_hash=True):
    reach: Reach
    # Of connections, the part that is delivered.
    share: float
    # What stops the others.
    reasons: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def percent(self) -> str:
        """Empty unless it tells more than `reach`."""
        return f"{100 * self.share:.3g}%" if 0 < self.share < 1 else ""

    @property
    def is_filtered(self) -> bool:
        """Whether policy stops any of it."""
        return any(reason.endswith(_FILTERED) for reason in self.reasons)


class Route(Struct, frozen=True, eq=False):
    protocol: Transport
    shares: tuple[tuple[Leg, float], ...]


_Vantage: TypeAlias = tuple[object, ...]


class Surveyor:
    def __init__(self, cluster: Cluster, settings: Settings, plugin: Plugin | None) -> None:
        """Without a plugin, no policy is enforced."""
        self.cluster = cluster
        self.plugin = None if plugin is None or plugin.is_idle else plugin
        self._legs = Legs(cluster, settings)
        self.catalog = self._legs.catalog
        self._cluster_cidrs = settings.cluster_cidrs
        self._vantages: dict[str, tuple[_Vantage, _Vantage]] = {}
        self._target: Target | None = None
        self._sockets: set[Address] = set()
        self._routes: dict[_Vantage, Route] = {}
        self._alike: dict[object, Route] = {}
        self._accesses: dict[object, Access] = {}

    def from_pods(self, pods: Sequence[Pod], target: Target) -> Access:
        """It is quickest to ask about one target for all clients, and then about the next."""
        self._turn_to(target)
        accesses = []
        for pod in pods:
            route = self._route(pod, target)
            key = route, self._vantage(pod)[1]
            if key not in self._accesses:
                self._accesses[key] = self._follow(route, pod, pod.addresses)
            accesses.append(self._accesses[key])
        return _mean(accesses)

    def from_outside(self, target: Target) -> Access:
        """The share is that of the address that fares best."""
        if not target.entrances:
            return Access(Reach.NOT_AT_ALL, 0, (NOT_EXPOSED,))
        by_client = {
            client: access
            for client in outside_clients(self.cluster, self.catalog, self.plugin, target)
            if (access := self.from_address(client, target))
        }
        if not by_client:
            return Access(Reach.NOT_AT_ALL, 0, (_NO_FAMILY,))
        whole = _mean(list(by_client.values()))
        best = max(by_client, key=lambda client: by_client[client].share)
        share, reasons = by_client[best].share, whole.reasons
        if share > min(each.share for each in by_client.values()):
            reasons = f"it depends on the client's address, and {_fate(best, share)}", *reasons
        return Access(whole.reach, share, reasons, whole.caveats)

    def from_address(self, client: Address, target: Target) -> Access | None:
        """From outside. None if the target has no way in for that family."""
        routes = self.routes_from_outside(target, client)
        return _mean([self._follow(route, None, [client]) for route in routes]) if routes else None

    def routes_from_outside(self, target: Target, client: Address) -> list[Route]:
        self._turn_to(target)
        return [
            self._merged(target, self._legs.from_outside(probe, client, target))
            for probe in outside_probes(self.catalog, target, client)
        ]

    def judgements(self, pod: Pod, target: Target) -> Iterator[Judgement]:
        """One for each distinct way in which the proxy delivers the pod's connections."""
        self._turn_to(target)
        for leg, _ in self._route(pod, target).shares:
            if not leg.failure:
                yield self.judge(leg, target.protocol, pod, pod.addresses)

    def judge(
        self, leg: Leg, protocol: Transport, pod: Pod | None, addresses: Iterable[Address]
    ) -> Judgement:
        """The client is the pod, if there is one, and has those addresses."""
        if self.plugin is None:
            return Judgement([], ())
        parties = self.plugin.parties
        source = next(each for each in addresses if len(each) == len(leg.address))
        client = parties.of(pod, source) if pod else parties.at(source)
        server = parties.listening(leg.address, protocol, leg.port)
        if client.address == leg.address and not client.node and leg.masquerade is None:
            return Judgement([], ())
        is_disguised = leg.masquerade and not leg.stays_on_node
        ingress = Passage(
            direction=Direction.INGRESS,
            source=parties.at(leg.masquerade) if leg.masquerade and is_disguised else client,
            destination=server,
            protocol=protocol,
            port=leg.port,
            is_from_this_node=leg.stays_on_node and bool(client.node),
            is_masqueraded_next=leg.stays_on_node and leg.masquerade is not None,
        )
        if pod is None:
            return self.plugin.judge([ingress])
        egress = Passage(
            direction=Direction.EGRESS,
            source=client,
            destination=server,
            protocol=protocol,
            port=leg.port,
        )
        return self.plugin.judge([egress, ingress])

    def _turn_to(self, target: Target) -> None:
        if target is not self._target:
            self._target = target
            self._sockets = {address for address, _ in sockets_of(target)}
            self._routes, self._alike, self._accesses = {}, {}, {}

    def _vantage(self, pod: Pod) -> tuple[_Vantage, _Vantage]:
        """All that the proxy can tell of a pod, and all that policy can."""
        if pod.key not in self._vantages:
            node = self.cluster.nodes[pod.node]
            ranges = *self._cluster_cidrs, *cidrs_in(node.spec.pod_cidrs)
            within = tuple((len(each), *(each in c for c in ranges)) for each in pod.addresses)
            profiles: _Vantage = ()
            if plugin := self.plugin:
                profiles = tuple(plugin.profile(plugin.parties.of(pod, ip)) for ip in pod.addresses)
            self._vantages[pod.key] = (pod.node, pod.host_network, within), profiles
        return self._vantages[pod.key]

    def _route(self, pod: Pod, target: Target) -> Route:
        is_endpoint = not self._sockets.isdisjoint(pod.addresses)
        vantage = (pod.key,) if is_endpoint else self._vantage(pod)[0]
        if vantage not in self._routes:
            legs = self._legs.from_pod(pod, target)
            route = self._merged(target, legs, pod.addresses if is_endpoint else ())
            # Most nodes send the same way, and then their pods can share one judgement.
            key = route.shares, is_endpoint and pod.key
            self._routes[vantage] = self._alike.setdefault(key, route)
        return self._routes[vantage]

    def _merged(
        self, target: Target, legs: Iterable[tuple[Leg, float]], own: Sequence[Address] = ()
    ) -> Route:
        """Of the legs that policy treats alike, one stands for all. `own` are the client's."""
        first: dict[object, Leg] = {}
        shares: dict[Leg, float] = defaultdict(float)
        for leg, share in legs:
            key: object = leg.failure
            if self.plugin and not leg.failure:
                party = self.plugin.parties.listening(leg.address, target.protocol, leg.port)
                names = port_names(party.pod, target.protocol, leg.port)
                # The family settles the client's address, which an ipBlock may tell apart.
                family = len(leg.address)
                key = self.plugin.profile(party), names, family, leg.address in own, leg[1:]
            shares[first.setdefault(key, leg)] += share
        total = sum(shares.values())
        found = tuple((leg, round(share / total, 9)) for leg, share in shares.items())
        return Route(target.protocol, found or ((Leg(failure=_NO_FAMILY), 1),))

    def _follow(self, route: Route, pod: Pod | None, addresses: Sequence[Address]) -> Access:
        delivered, reasons = 0.0, []
        caveats: list[str] = []
        for leg, share in route.shares:
            if leg.failure:
                reasons.append(leg.failure)
                continue
            judgement = self.judge(leg, route.protocol, pod, addresses)
            caveats += judgement.caveats
            if refusal := judgement.refusal:
                reasons.append(in_short(refusal))
            else:
                delivered += share
        return _access(delivered, reasons, caveats)


def _fate(client: Address, share: float) -> str:
    return f"{format_address(client)} {'always gets through' if share == 1 else 'fares best'}"


def in_short(refusal: Ruling) -> str:
    names = some_of([each.key for each in refusal.policies])
    return f"no {refusal.passage.direction} rule of NetworkPolicy {names} {_FILTERED}"


def _access(share: float, reasons: Iterable[str], caveats: Iterable[str]) -> Access:
    reasons, caveats = tuple(dict.fromkeys(reasons)), tuple(dict.fromkeys(caveats))
    if not reasons:
        return Access(Reach.WHOLLY, 1, (), caveats)
    return Access(Reach.PARTLY if share else Reach.NOT_AT_ALL, round(share, 6), reasons, caveats)


def _mean(accesses: Sequence[Access]) -> Access:
    if accesses.count(accesses[0]) == len(accesses):
        return accesses[0]
    return _access(
        sum(each.share for each in accesses) / len(accesses),
        (reason for each in accesses for reason in each.reasons),
        (caveat for each in accesses for caveat in each.caveats),
    )
