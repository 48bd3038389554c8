"""Holds the ways that connections go against what the API asks for."""

from collections.abc import Iterable, Iterator

from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import format_address, format_host_port
from proxy.plan.model import FrontendKind, Source, Target
from simulator.check.finding import Severity
from simulator.doctor import blame
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import NODE, Look
from simulator.doctor.ownership import is_foreign, is_proxy_rule, pins_clients
from simulator.doctor.visits import Visit
from simulator.doctor.walker import Socket, Way
from simulator.doctor.wanted import Spot
from simulator.dumps.services import frontends_in
from simulator.model.outcome import Action, Verdict

# The ways in which the proxy's own rules may differ, the gravest first. All have one cause.
NO_RULE = Cause("missing-rules", "no rule leads to the endpoints", "")
STALE = Cause("stale-rules", "rules lead to what is no longer an endpoint to use", "")
NO_ENDPOINT = Cause("missing-rules", "rules leave endpoints out", "")
UNMASQUERADED = Cause("missing-rules", "no rule masquerades connections that need it", "")
UNGUARDED = Cause("stale-rules", "rules let in sources outside loadBalancerSourceRanges", "")
NO_AFFINITY = Cause("missing-rules", "no rule keeps a client with its endpoint", "")
OLD_AFFINITY = Cause("stale-rules", "rules keep clients with their endpoints unasked", "")
LEFTOVER = Cause("leftover-rules", "rules are left for frontends that no Service has", "")
DIFFERENCES = (
    *(NO_RULE, STALE, NO_ENDPOINT, UNMASQUERADED, UNGUARDED),
    *(NO_AFFINITY, OLD_AFFINITY, LEFTOVER),
)

_PAST_NAT = ("forward", "postrouting")


def faults_of(look: Look, visit: Visit) -> Iterator[Fault]:
    if visit.spot in look.wanted.disputed:
        return
    reached: set[Socket] = set()
    is_clear = visit.is_whole
    for way in visit.ways:
        endpoint = way.endpoint
        if endpoint and (site := way.rule_for(Action.DNAT)) and is_proxy_rule(site):
            reached.add(endpoint)
            yield from _translated(look, visit, way, endpoint)
        else:
            is_clear = False
            yield from _untranslated(look, visit, way)
    if is_clear:
        for endpoint in visit.required - reached:
            yield from _wrong_pool(look, visit, NO_ENDPOINT, endpoint)
    if visit.client is NODE and visit.is_steady and not visit.want.service.affinity_seconds:
        sites = (hop.site for way in visit.ways[:1] for hop in way.branch.hops if hop.site)
        if any(map(pins_clients, sites)):
            yield _fault(visit, OLD_AFFINITY, str(visit.spot), Severity.WARNING)


def leftovers(look: Look, spots: Iterable[Spot]) -> Iterator[Fault]:
    """Of the spots that the rules hold, those that no Service has had, and where a rule acts."""
    wanted = look.wanted
    left = [
        spot
        for spot in spots
        if spot.family in wanted.plans
        and spot not in wanted.versions
        and spot not in wanted.disputed
        and _is_acted_on(look, spot)
    ]
    named = frontends_in(look.dump.kernel) if left else ()
    owners = {Spot(e.family, e.address, e.protocol, e.port): e.service for e in named}
    for spot in left:
        example = f"{spot} (once {owner})" if (owner := owners.get(spot)) else str(spot)
        yield Fault(LEFTOVER, Severity.WARNING, spot=spot, example=example)


def _is_acted_on(look: Look, spot: Spot) -> bool:
    if not (to := look.socket_of(spot)):
        return False
    way = next(look.walker.ways(look.outsider(spot.family) or NODE, spot.protocol, to))
    site = way.rule_for(Action.DNAT) or way.ended_by
    return site is not None and is_proxy_rule(site)


def _fault(visit: Visit, cause: Cause, example: str, severity: Severity = Severity.ERROR) -> Fault:
    return Fault(cause, severity, visit.want.service.key, visit.spot, example)


def _translated(look: Look, visit: Visit, way: Way, endpoint: Socket) -> Iterator[Fault]:
    if visit.is_barred:
        # In IPVS mode the node's own connections pass no filter before they are translated.
        if not way.ending and visit.client.source is not Source.NODE:
            yield _fault(visit, UNGUARDED, visit.example())
    elif endpoint not in visit.allowed:
        # IPVS can't drop, so this proxy translates to an address that its filter then drops.
        is_refusal = visit.may_refuse and way.ended_by and is_proxy_rule(way.ended_by)
        if not is_refusal and not _is_upstreams_way(look, visit, endpoint):
            yield from _wrong_pool(look, visit, STALE, endpoint)
    elif endpoint in visit.required:
        yield from _blocked(look, visit, way) if way.ending else _masquerading(look, visit, way)


def _untranslated(look: Look, visit: Visit, way: Way) -> Iterator[Fault]:
    """The proxy did not translate it. Where nothing need answer, how it fails is of no account."""
    if visit.may_refuse:
        return
    if way.endpoint and (site := way.rule_for(Action.DNAT)):
        # A hostPort may serve a node's address, as with k3s's own load balancer.
        is_shared = visit.spot.address in look.addresses(visit.spot.family)
        cause = blame.foreign_nat(site, "takes Services' connections")
        severity = Severity.NOTE if is_shared else Severity.ERROR
        yield _fault(visit, cause, visit.example(way), severity)
    elif visit.spot.address and (interface := _holder(look, visit)) and blame.untracker(way):
        what = f"a program on the node answers in the proxy's place, on {interface}"
        cause = Cause("foreign-nat", what, "That is how NodeLocal DNSCache works.")
        yield _fault(visit, cause, str(visit.spot), Severity.NOTE)
    elif site := blame.bypass(way):
        cause = blame.foreign_nat(site, "keeps Services' connections from the proxy's NAT")
        yield _fault(visit, cause, visit.example())
    elif (visit.spot in look.held_spots or not visit.spot.port) and _is_stopped_early(way):
        yield from _blocked(look, visit, way)
    else:
        yield _fault(visit, NO_RULE, visit.example())


def _is_stopped_early(way: Way) -> bool:
    """Whether something else ended it, before the proxy's NAT may have had its turn."""
    if not way.ending or way.is_reply_lost or way.rules_met(*_PAST_NAT):
        return False
    is_proxys_doing = way.ended_by and is_proxy_rule(way.ended_by)
    return way.ending.verdict is Verdict.UNKNOWN or not is_proxys_doing


def _holder(look: Look, visit: Visit) -> str:
    names = (each.interface for each in look.dump.addresses if each.address == visit.spot.address)
    return next((name for name in names if name != IPVS_DEVICE), "")


def _blocked(look: Look, visit: Visit, way: Way) -> Iterator[Fault]:
    cause, severity = blame.obstacle(way)
    # A firewall may be meant to keep outsiders out, and the real ones have other addresses.
    is_meant = visit.client.source is Source.OUTSIDE or _is_external_on_node(visit, way)
    is_leaving = cause.code == "no-route" and _is_terminating(look, visit, way.endpoint)
    if severity is Severity.ERROR and (is_meant or is_leaving):
        severity = Severity.WARNING
    on_return = ", on the way back" if way.is_reply_lost else ""
    yield _fault(visit, cause, visit.example(way) + on_return, severity)


def _is_external_on_node(visit: Visit, way: Way) -> bool:
    """A node without a default route can't call a load balancer, and has no need to."""
    is_external = visit.want.frontend.kind is not FrontendKind.CLUSTER_IP
    return is_external and visit.client is NODE and not (way.endpoint or way.ended_by)


def _masquerading(look: Look, visit: Visit, way: Way) -> Iterator[Fault]:
    is_outsider = visit.client.source is Source.OUTSIDE
    # Beyond the cluster, an egress address may well lead back here.
    is_judged = is_outsider or (way.is_masqueraded and way.seen.destination in look.placed)
    if not is_judged or not way.exit or not visit.is_steady:
        return
    if not way.is_masqueraded:
        if visit.route.masquerade and way.seen.destination not in look.own_pods:
            yield unmasqueraded(look, way, visit.want.service.key, visit.spot, visit.example(way))
    elif (site := way.rule_for(Action.SNAT)) and is_foreign(site):
        if not look.walker.host.is_local(way.seen.source):
            effect = f"has replies sent to {format_address(way.seen.source)}, not to this node"
        elif is_outsider and not visit.route.masquerade:
            effect = "hides the client's address despite externalTrafficPolicy Local"
        else:
            return
        yield _fault(visit, blame.foreign_nat(site, effect), visit.example(way), Severity.WARNING)


def unmasqueraded(look: Look, way: Way, service: str, spot: Spot, example: str) -> Fault:
    cause = UNMASQUERADED
    if site := blame.masquerade_spoiler(way, look.wanted.plans[spot.family].node.masquerade_mark):
        cause = blame.foreign_nat(site, "keeps the proxy from masquerading")
    return Fault(cause, Severity.ERROR, service, spot, example)


def _is_upstreams_way(look: Look, visit: Visit, endpoint: Socket) -> bool:
    """In IPVS mode it uses other nodes' endpoints where a Local policy leaves none."""
    is_starved = look.settings.mode == "ipvs" and visit.route.target is Target.DROP
    return is_starved and endpoint[0] in dict(look.wanted.listed(visit.want.service.key))


def _wrong_pool(look: Look, visit: Visit, cause: Cause, endpoint: Socket) -> Iterator[Fault]:
    listed = list(look.wanted.listed(visit.want.service.key))
    copies = {each for address, each in listed if address == endpoint[0]}
    if len(copies) > 1:
        return  # They contradict each other, and a proxy may believe either.
    example = f"{visit.spot} {'to' if cause is STALE else 'lacks'} {format_host_port(*endpoint)}"
    is_ready = any(each.conditions.ready is not False for each in copies)
    if is_ready and visit.route.target is Target.CLUSTER and any(e.hints for _, e in listed):
        example += ", by hints that some releases read otherwise"
        yield _fault(visit, cause, example, Severity.WARNING)
    else:
        yield _fault(visit, cause, example)


def _is_terminating(look: Look, visit: Visit, endpoint: Socket | None) -> bool:
    listed = look.wanted.listed(visit.want.service.key)
    return any(endpoint and endpoint[0] == ip and e.conditions.terminating for ip, e in listed)
