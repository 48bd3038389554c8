"""Walks each frontend from each class of client, beside what the API allows that client."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from proxy.net import Cidr, format_host_port
from proxy.plan.model import FrontendKind, PodInterface, Route, Source, Target
from simulator.doctor.look import NODE, Look
from simulator.doctor.walker import Client, Socket, Way
from simulator.doctor.wanted import Spot, Want

# Up to so many endpoints of frontends, every client is walked to every one, and back.
MOST_WALKED_WHOLLY = 5000
_MOST_RANGES = 50
_BARRED = Route(Target.DROP)


class Visit(Struct, gc=False):
    spot: Spot
    to: Socket
    client: Client
    # The latest version that there is, and its route for this client.
    want: Want
    route: Route
    # The endpoints of any version, and those of every version.
    allowed: frozenset[Socket]
    required: frozenset[Socket]
    # Whether some version has no endpoint for this client, and whether there is only one version.
    may_refuse: bool
    is_steady: bool
    # Whether loadBalancerSourceRanges keep this client out, in every version.
    is_barred: bool
    ways: list[Way] = []
    # Whether those should lead to every endpoint.
    is_whole: bool = False

    def example(self, way: Way | None = None) -> str:
        endpoint = way and way.endpoint
        onwards = f" to {format_host_port(*endpoint)}" if endpoint else ""
        return f"{self.spot} from {self.client.label}{onwards}"


class Visitor:
    def __init__(self, look: Look) -> None:
        self._look = look
        wants = (versions[-1] for versions in look.wanted.versions.values())
        size = sum(len(each.port.cluster_pool) for each in wants if each)
        self.is_thorough = size <= MOST_WALKED_WHOLLY
        self._replied: set[object] = set()

    def visits(self, spots: Iterable[Spot]) -> Iterator[Visit]:
        for spot in spots:
            versions, to = self._look.wanted.versions[spot], self._look.socket_of(spot)
            want = next(filter(None, reversed(versions)))
            # The pools whose endpoints one client has been seen to reach.
            seen: set[frozenset[Socket]] = set()
            for client in self._clients(spot, want) if to else ():
                assert to
                visit = self._visit(spot, to, client, want)
                self._walk(visit, is_whole=self.is_thorough or visit.allowed not in seen)
                if any(way.endpoint for way in visit.ways):
                    seen.add(visit.allowed)
                yield visit

    def _clients(self, spot: Spot, want: Want) -> Iterator[Client]:
        look, frontend = self._look, want.frontend
        is_doubtful = look.are_settings_guessed and self._has_local_pool(want)
        if (pod := look.pod(spot.family)) and not is_doubtful:
            yield pod
        yield NODE
        if ranges := frontend.allowed_sources:
            yield from islice(filter(None, map(look.outsider_in, ranges)), _MOST_RANGES)
            if stranger := look.stranger(spot.family, but_not_in=ranges):
                yield stranger._replace(label="a source that is not allowed")
        elif frontend.kind is not FrontendKind.CLUSTER_IP:
            yield from filter(None, [look.outsider(spot.family)])

    def _has_local_pool(self, want: Want) -> bool:
        """Then a pod's route depends on how the proxy tells pods from outsiders."""
        routes = want.frontend.routes
        return routes.node.target is not routes.outside.target

    def _visit(self, spot: Spot, to: Socket, client: Client, want: Want) -> Visit:
        versions = self._look.wanted.versions[spot]
        routes = [self._route(each, spot, to, client) if each else None for each in versions]
        pools = [
            frozenset([(e.address, e.port or to[1]) for e in each.port.pool(route.target)])
            if each and route
            else frozenset()
            for each, route in zip(versions, routes, strict=True)
        ]
        first, *others = pools
        return Visit(
            spot,
            to,
            client,
            want,
            next(filter(None, reversed(routes))),
            allowed=first.union(*others) if others else first,
            required=first.intersection(*others) if others else first,
            may_refuse=not all(pools),
            is_steady=not others,
            is_barred=all(route is _BARRED for route in routes),
        )

    def _route(self, want: Want, spot: Spot, to: Socket, client: Client) -> Route:
        routes, ranges = want.frontend.routes, want.frontend.allowed_sources
        if ranges:
            sources = [client.address or self._look.walker.host.source_for(to[0])]
            # A node that holds the load balancer's address sends from it, and is judged as itself.
            if sources == [to[0]]:
                sources.append(self._look.wanted.node.ip(spot.family))
            if not any(each and each in cidr for each in sources for cidr in ranges):
                return _BARRED
        if client.source is Source.NODE:
            return routes.node
        pods = self._look.wanted.plans[spot.family].node.pods
        return routes.pod if _counts_as_pod(client, pods) else routes.outside

    def _walk(self, visit: Visit, is_whole: bool) -> None:
        spot, client = visit.spot, visit.client
        versions = self._look.wanted.versions[spot]
        # Rules seldom treat the replies of two Services differently.
        shape = spot.family, spot.protocol, visit.want.frontend.kind, visit.route, client.label
        with_replies = self.is_thorough or shape not in self._replied
        self._replied.add(shape)
        ways = self._look.walker.ways(client, spot.protocol, visit.to, with_replies)
        visit.is_whole = is_whole or with_replies
        visit.ways = list(ways if visit.is_whole else islice(ways, 1))
        # A hash shows each client only its own endpoint.
        spreads = (each.port.spread(visit.route.target) for each in versions if each)
        visit.is_whole &= not any(spread and spread.runs for spread in spreads)


def _counts_as_pod(client: Client, pods: Cidr | PodInterface | None) -> bool:
    if isinstance(pods, PodInterface):
        name = client.interface[: len(pods.name)] if pods.is_prefix else client.interface
        return name == pods.name
    return bool(pods and client.address and client.address in pods)
