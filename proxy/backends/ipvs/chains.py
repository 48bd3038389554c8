"""IPVS mode's iptables rules. They name no Service, so they change only with the node's settings.

The chains and jumps are upstream's, so that it can take a node back by rewriting them.
"""

from collections.abc import Iterator

from proxy.backends import xtables
from proxy.backends.chain_keeper import MARK_MASQ, Layout
from proxy.backends.ipvs.sets import MASQUERADE_ROLES, Role
from proxy.backends.sources import from_sources, not_coming_from
from proxy.backends.xtables import hookup
from proxy.kernel.ipset.api import SetType
from proxy.kernel.iptables.api import FILTER, NAT, Rules
from proxy.kernel.iptables.rules import (
    AddressType,
    Comment,
    Destination,
    Dnat,
    InSet,
    IpProtocol,
    Jump,
    Match,
    Reject,
    Rule,
    Side,
    State,
    Verdict,
    in_state,
)
from proxy.net import Cidr, Family, Transport, parse_address
from proxy.plan.model import NodePlan

# Reserved for packets that are to go nowhere (RFC 7600, RFC 6666).
DISCARD = {Family.IPV4: parse_address("192.0.0.8"), Family.IPV6: parse_address("100::1")}

_UNUSED_PORTS = "KUBE-IPVS-FILTER"
_OUTPUT_FILTER = "KUBE-IPVS-OUT-FILTER"
_HEALTH_CHECKS = "KUBE-NODE-PORT"
_JUMPS = (
    *xtables.NAT_JUMPS,
    hookup(FILTER, "INPUT", _UNUSED_PORTS, "kubernetes ipvs access filter"),
    hookup(FILTER, "INPUT", xtables.PROXY_FIREWALL, "kube-proxy firewall rules"),
    hookup(FILTER, "INPUT", _HEALTH_CHECKS, "kubernetes health check rules"),
    hookup(FILTER, "OUTPUT", _OUTPUT_FILTER, "kubernetes ipvs access filter"),
    xtables.FORWARD_JUMP,
)

_TO, _FROM = Side.DESTINATION, Side.SOURCE
_SIDES: dict[str, tuple[Side, ...]] = {
    SetType.PORT: (_TO,),
    SetType.IP: (_TO,),
    SetType.IP_PORT: (_TO, _TO),
    SetType.IP_PORT_IP: (_TO, _TO, _FROM),
    SetType.IP_PORT_NET: (_TO, _TO, _FROM),
}
_FROM_NODE = AddressType(_FROM)
_NOT_FROM_NODE = AddressType(_FROM, negated=True)
_TCP = IpProtocol(Transport.TCP)
_MARK = Jump(MARK_MASQ)


def layout(node: NodePlan) -> Layout:
    rules = _Rules(node)
    nat = {
        xtables.SERVICES: tuple(rules.services()),
        **xtables.masquerade_chains(node.masquerade_mark, first=rules.hairpin()),
    }
    filters = {
        xtables.PROXY_FIREWALL: tuple(rules.firewall()),
        xtables.FORWARD: xtables.forward_rules(node.masquerade_mark),
        _UNUSED_PORTS: tuple(rules.unused_ports()),
        _OUTPUT_FILTER: rules.output_filter(),
        _HEALTH_CHECKS: rules.health_checks(),
    }
    return Layout({NAT: nat, FILTER: filters}, _JUMPS)


class _Rules:
    def __init__(self, node: NodePlan) -> None:
        self._family = node.family
        self._discard = DISCARD[node.family]
        self._pods = node.pods
        self._not_from_pod = not_coming_from(node.pods)

    def services(self) -> Iterator[Rule]:
        # IPVS takes the node's own packets before any filter chain sees them, and nat can't drop.
        # So those that must be dropped are turned away from IPVS here, for `output_filter` to find.
        for refusal in self._refusals():
            yield Rule((*refusal, _FROM_NODE), Dnat(self._discard))
        # Linux gives the node's connections to a local address that same address as their source.
        from_bound = InSet(Role.BOUND.set_name(self._family), (_FROM,))
        yield Rule((Comment("from a Service's address"), from_bound, self._in(Role.BOUND)), _MARK)
        for masqueraded, role in MASQUERADE_ROLES.items():
            if (sources := from_sources(masqueraded, self._pods)) is not None:
                yield Rule((*sources, self._in(role)), _MARK)
            # Later rules, such as those of a hostPort, would take the packet for the node's own.
            yield Rule((self._in(role),), Verdict.ACCEPT)

    def hairpin(self) -> Rules:
        comment = Comment("from an endpoint to itself")
        return (Rule((comment, self._in(Role.HAIRPIN), _NOT_FROM_NODE), _MARK),)

    def firewall(self) -> Iterator[Rule]:
        yield Rule((in_state(State.RELATED, State.ESTABLISHED),), Verdict.RETURN)
        for refusal in self._refusals():
            yield Rule(refusal, Verdict.DROP)
        if self._not_from_pod is not None:
            no_endpoints = Comment("no local endpoints"), self._in(Role.DROP_OUTSIDE)
            yield Rule((*self._not_from_pod, *no_endpoints, _NOT_FROM_NODE), Verdict.DROP)

    def unused_ports(self) -> Iterator[Rule]:
        """Without these, whatever listens on the wildcard would answer at every Service address."""
        yield Rule((in_state(State.NEW, negated=True),), Verdict.RETURN)
        for role in MASQUERADE_ROLES.values():
            yield Rule((self._in(role),), Verdict.RETURN)
        # Some load balancers send their health checks to their own address.
        yield Rule((_TCP, self._in(Role.HEALTH_CHECKS)), Verdict.RETURN)
        yield Rule((Comment("not a port of any Service"), self._in(Role.BOUND)), Reject())

    def output_filter(self) -> Rules:
        comment = Comment(f"refused in nat {xtables.SERVICES}")
        matches = Destination(Cidr.host(self._discard)), comment, in_state(State.DNAT)
        return (Rule(matches, Verdict.DROP),)

    def health_checks(self) -> Rules:
        matches = _TCP, Comment("health check node ports"), self._in(Role.HEALTH_CHECKS)
        return (Rule(matches, Verdict.ACCEPT),)

    def _refusals(self) -> Iterator[tuple[Match, ...]]:
        yield (
            Comment("not in loadBalancerSourceRanges"),
            self._in(Role.RESTRICTED),
            self._in(Role.ALLOWED_SOURCES, negated=True),
        )
        yield Comment("no local endpoints"), self._in(Role.DROP_ALL)

    def _in(self, role: Role, negated: bool = False) -> InSet:
        spec = role.spec(self._family)
        return InSet(spec.name, _SIDES[spec.type], negated=negated)
