"""Renders Services: a chain for each pool and way in, and entries for the trees."""

from collections import Counter
from functools import cache

from proxy.backends.chain_keeper import MARK_MASQ
from proxy.backends.iptables import names
from proxy.backends.iptables.keys import original_matches, port_key
from proxy.backends.iptables.skeleton import LOCALHOST_COUNTER, LOOPBACK, Abilities, Lookup
from proxy.backends.sources import Matches, coming_from, from_source, from_sources
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import FILTER, NAT, Rules
from proxy.kernel.iptables.rules import Jump, Match, Rule, Verdict
from proxy.net import Address, Cidr, Transport, format_host_port
from proxy.plan.model import (
    Endpoint,
    Frontend,
    FrontendKind,
    NodePlan,
    PortPlan,
    ServicePlan,
    Target,
)

MARK_FOR_MASQUERADE = Jump(MARK_MASQ)
# It ends the nat table with the packet as it came, so that no NodePort takes it instead.
_LEAVE_TO_FILTER = Verdict.ACCEPT
_STARVED = "has no local endpoints"
_NOT_ALLOWED = "has no loadBalancerSourceRanges entry for this source"
# More than this go in a chain that the Service's ports share, and that no other packet meets.
MOST_INLINE_RANGES = 8
_POOL_PREFIXES = {Target.CLUSTER: names.CLUSTER_POOL, Target.LOCAL: names.LOCAL_POOL}
_REFUSALS = {
    FrontendKind.CLUSTER_IP: Lookup.REFUSED_CLUSTER_IPS,
    FrontendKind.LOAD_BALANCER: Lookup.REFUSED_EXTERNAL_IPS,
    FrontendKind.EXTERNAL_IP: Lookup.REFUSED_EXTERNAL_IPS,
    FrontendKind.NODE_PORT: Lookup.REFUSED_NODE_PORTS,
}


class Rendering:
    """What some Services need."""

    def __init__(self, node: NodePlan, abilities: Abilities) -> None:
        self.node = node
        self.abilities = abilities
        self.chains: dict[str, dict[str, Rules]] = {NAT: {}, FILTER: {}}
        self.entries: dict[Lookup, dict[str, Rules]] = {lookup: {} for lookup in Lookup}
        # Services may share these, so they are counted.
        self.endpoints: Counter[Address] = Counter()
        self.health_ports: Counter[int] = Counter()

    def add(self, service: ServicePlan) -> None:
        if service.health_check:
            self.health_ports[service.health_check.node_port] += 1
        for port in service.ports:
            _PortRenderer(self, service, port).render()


class _PortRenderer:
    def __init__(self, rendering: Rendering, service: ServicePlan, port: PortPlan) -> None:
        self._out = rendering
        self._chains = rendering.chains[NAT]
        self._key = service.key
        self._port = port
        self._affinity_seconds = service.affinity_seconds
        self._label = service.label(port)
        self._identity = self._label + port.protocol.label
        self._digest = names.digest(self._identity)
        self._protocol = r.IpProtocol(port.protocol)

    def render(self) -> None:
        for target, prefix in _POOL_PREFIXES.items():
            if self._port.pool(target):
                self._chains[prefix + self._digest] = self._pool_rules(target)
        self._out.endpoints.update(e.address for e in self._port.hairpins if not e.may_be_here)
        for frontend in self._port.frontends:
            self._add_frontend(frontend)

    def _pool_rules(self, target: Target) -> Rules:
        pool = self._port.pool(target)
        pinned, drawn = [], []
        for index, endpoint in enumerate(pool):
            way = self._way_to(endpoint)
            matches = _draw(self._protocol, len(pool) - index)
            if seconds := self._affinity_seconds:
                clients = self._name_of(endpoint)
                returning = r.Recent(r.RecentAction.UPDATE, clients, seconds, reap=True)
                pinned.append(Rule((self._protocol, returning), way))
                matches += (r.Recent(r.RecentAction.SET, clients),)
            drawn.append(Rule(matches, way))
        return (*pinned, *drawn)

    def _way_to(self, endpoint: Endpoint) -> r.Target:
        """Few endpoints get a chain, since their number is what makes iptables-restore slow.

        One that may be on this node does: its hairpin must be marked before FORWARD sees it.
        """
        dnat = r.Dnat(endpoint.address, endpoint.port)
        if not endpoint.may_be_here:
            return dnat
        chain = self._name_of(endpoint)
        hairpin = Rule((r.Source(Cidr.host(endpoint.address)),), MARK_FOR_MASQUERADE)
        self._chains[chain] = (hairpin, Rule((self._protocol,), dnat))
        return Jump(chain)

    def _name_of(self, endpoint: Endpoint) -> str:
        place = format_host_port(endpoint.address, endpoint.port)
        return names.ENDPOINT + names.digest(self._identity + place)

    def _add_frontend(self, frontend: Frontend) -> None:
        protocol, address = self._port.protocol, frontend.address
        key = port_key(address, protocol, frontend.port)
        place: tuple[Match, ...] = (self._protocol, r.Port(protocol, frontend.port, frontend.port))
        if address:
            place = (r.Destination(Cidr.host(address)), *place)
        named = (*place, names.comment(f"{self._label} {frontend.kind}"))
        lookup = Lookup.ADDRESSES if address else Lookup.NODE_PORTS
        self._out.entries[lookup][key] = (Rule(named, self._way_in(frontend)),)
        if refusals := self._refusals(frontend, place):
            self._out.entries[_REFUSALS[frontend.kind]][key] = refusals
        # A TCP ClusterIP is left out: most Services are only that, and would all cost a rule more.
        if protocol is not Transport.TCP or frontend.kind is not FrontendKind.CLUSTER_IP:
            self._admit_unanswered(key, address)

    def _admit_unanswered(self, key: str, address: Address | None) -> None:
        lookup = Lookup.ADMITTED_ADDRESSES if address else Lookup.ADMITTED_NODE_PORTS
        matches = original_matches(key, len(address or b""))
        self._out.entries[lookup][key] = (Rule(matches, Verdict.ACCEPT),)

    def _way_in(self, frontend: Frontend) -> r.Target:
        if not any(map(frontend.routes.leads_to, _POOL_PREFIXES)):
            return _LEAVE_TO_FILTER
        if frontend.kind is FrontendKind.CLUSTER_IP and frontend.address:
            return self._cluster_ip_way(frontend, frontend.address)
        # A port's other frontends have the same routes, and its balancers the same sources.
        way = self._chain(names.EXTERNAL, self._localhost_count() + self._route_rules(frontend))
        if not frontend.allowed_sources:
            return way
        if len(frontend.allowed_sources) > MOST_INLINE_RANGES:
            guard = self._guard(NAT, frontend, _LEAVE_TO_FILTER)
            return self._chain(names.FIREWALL, (Rule((), guard), Rule((), way)))
        allowed = [Rule(coming_from(cidr), way) for cidr in frontend.allowed_sources]
        return self._chain(names.FIREWALL, (*allowed, Rule((), _LEAVE_TO_FILTER)))

    def _guard(self, table: str, frontend: Frontend, otherwise: Verdict) -> Jump:
        """A chain from which only the Service's allowed sources return."""
        name, chains = names.FIREWALL + names.digest(f"{self._key} ranges"), self._out.chains[table]
        if name not in chains:
            allowed = [Rule(coming_from(cidr), Verdict.RETURN) for cidr in frontend.allowed_sources]
            why = names.comment(f"{self._key} {_NOT_ALLOWED}")
            chains[name] = (*allowed, Rule((why,), otherwise))
        return Jump(name)

    def _cluster_ip_way(self, frontend: Frontend, address: Address) -> r.Target:
        """All sources share a pool, so a rule at the head of its chain saves a chain."""
        chain = _POOL_PREFIXES[frontend.routes.node.target] + self._digest
        sources = from_sources(frontend.routes.masqueraded(), self._out.node.pods)
        if sources is not None:
            matches = r.in_listed_order(r.Destination(Cidr.host(address)), *sources)
            self._chains[chain] = (Rule(matches, MARK_FOR_MASQUERADE), *self._chains[chain])
        return Jump(chain)

    def _route_rules(self, frontend: Frontend) -> Rules:
        rules = []
        for source, target, masquerade in frontend.routes.cases():
            if (matches := from_source(source, self._out.node.pods)) is None:
                continue
            if masquerade:
                rules.append(Rule(matches, MARK_FOR_MASQUERADE))
            prefix = _POOL_PREFIXES.get(target)
            rules.append(Rule(matches, Jump(prefix + self._digest) if prefix else _LEAVE_TO_FILTER))
        return tuple(rules)

    def _localhost_count(self) -> Rules:
        node = self._out.node
        if not (node.loopback_node_ports and self._out.abilities.has_counters):
            return ()
        return (Rule((r.Destination(LOOPBACK[node.family]), r.Count(LOCALHOST_COUNTER))),)

    def _refusals(self, frontend: Frontend, place: tuple[Match, ...]) -> Rules:
        """The filter rules, which see the packets that nat left as they were.

        That includes those sent to an endpoint at the frontend's own address and port, so each
        rule must pick out the sources that it means.
        """

        def rule(sources: Matches, target: r.Target, why: str = "") -> Rule:
            comment = (names.comment(f"{self._label} {why}"),) if why else ()
            return Rule(r.in_listed_order(*sources, *place, *comment), target)

        rules, allowed = [], []
        if len(frontend.allowed_sources) > MOST_INLINE_RANGES:
            rules.append(rule((), self._guard(FILTER, frontend, Verdict.DROP), "source ranges"))
        else:
            allowed = [coming_from(cidr) for cidr in frontend.allowed_sources]
        if frontend.routes.is_refusal:
            rules += [rule(each, r.Reject(), "has no endpoints") for each in allowed or [()]]
        else:
            starved = from_sources(frontend.routes.dropped(), self._out.node.pods)
            rules += [] if starved is None else [rule(starved, Verdict.DROP, _STARVED)]
            rules += [rule(each, Verdict.RETURN) for each in allowed]
        if allowed:
            rules.append(rule((), Verdict.DROP, _NOT_ALLOWED))
        return tuple(rules)

    def _chain(self, prefix: str, rules: Rules) -> Jump:
        self._chains[prefix + self._digest] = rules
        return Jump(prefix + self._digest)


@cache
def _draw(protocol: r.IpProtocol, remaining: int) -> tuple[Match, ...]:
    return (protocol, r.Chance.of(1 / remaining)) if remaining > 1 else (protocol,)
