"""The chains and jumps that are there whatever the Services."""

from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from proxy.backends import xtables
from proxy.backends.chain_keeper import Hookup
from proxy.backends.iptables import names
from proxy.backends.iptables.keys import hairpin_matches, original_matches
from proxy.backends.iptables.tree import TreeSpec
from proxy.backends.xtables import PROXY_FIREWALL, SERVICES, hookup
from proxy.kernel.iptables.api import FILTER, NAT, Rules
from proxy.kernel.iptables.rules import (
    AddressType,
    Comment,
    Count,
    Destination,
    Jump,
    Rule,
    Side,
    Source,
    State,
    Verdict,
    in_state,
)
from proxy.net import Cidr, Family
from proxy.plan.model import NodePlan

INVALID_COUNTER = "ct_state_invalid_dropped_pkts"
LOCALHOST_COUNTER = "localhost_nps_accepted_pkts"
LOOPBACK = {Family.IPV4: Cidr.parse("127.0.0.0/8"), Family.IPV6: Cidr.parse("::1/128")}

_NODE_PORTS = "KUBE-NODEPORTS"
_EXTERNAL_SERVICES = "KUBE-EXTERNAL-SERVICES"
_REFUSED_NODE_PORTS = f"{names.CLUSTER_POOL}REFUSED-NODEPORTS"
_ADMITTED = f"{names.CLUSTER_POOL}ADMITTED"
_ADMITTED_NODE_PORTS = f"{_ADMITTED}-NODEPORTS"
_HAIRPIN = f"{names.ENDPOINT}HAIRPIN"
# The kubelet keeps the same chain, so it is never removed.
_LOCALNET_GUARD = "KUBE-FIREWALL"


class Abilities(Struct, frozen=True, kw_only=True):
    """What the rules owe to the host rather than to the plan."""

    has_counters: bool
    drops_invalid: bool


class Lookup(Enum):
    """The trees. nat translates what it may, and filter refuses what nat left untranslated."""

    ADDRESSES = auto()
    NODE_PORTS = auto()
    HAIRPIN = auto()
    REFUSED_CLUSTER_IPS = auto()
    REFUSED_EXTERNAL_IPS = auto()
    REFUSED_NODE_PORTS = auto()
    HEALTH_CHECKS = auto()
    ADMITTED_ADDRESSES = auto()
    ADMITTED_NODE_PORTS = auto()


_UNLESS_TRANSLATED = (Rule((in_state(State.DNAT),), Verdict.RETURN),)


def tree_specs(node: NodePlan) -> dict[Lookup, TreeSpec]:
    def spec(
        table: str, root: str, tag: str, size: int, before: Rules = (), after: Rules = ()
    ) -> TreeSpec:
        stem = f"{names.CLUSTER_POOL}{tag}-"
        return TreeSpec(
            table=table, root=root, stem=stem, address_size=size, before=before, after=after
        )

    def admitted(root: str, tag: str, size: int) -> TreeSpec:
        return replace(spec(FILTER, root, tag, size), branch_matches=original_matches)

    size = node.family.address_size
    return {
        Lookup.ADDRESSES: spec(NAT, SERVICES, "A", size, after=_to_node_ports(node, _NODE_PORTS)),
        Lookup.NODE_PORTS: spec(NAT, _NODE_PORTS, "N", 0),
        Lookup.HAIRPIN: replace(spec(NAT, _HAIRPIN, "H", size), branch_matches=hairpin_matches),
        Lookup.REFUSED_CLUSTER_IPS: spec(FILTER, SERVICES, "C", size, before=_UNLESS_TRANSLATED),
        Lookup.REFUSED_EXTERNAL_IPS: spec(
            FILTER, PROXY_FIREWALL, "X", size, before=_UNLESS_TRANSLATED
        ),
        Lookup.REFUSED_NODE_PORTS: spec(FILTER, _REFUSED_NODE_PORTS, "N", 0),
        Lookup.HEALTH_CHECKS: spec(FILTER, _NODE_PORTS, "K", 0),
        Lookup.ADMITTED_ADDRESSES: admitted(_ADMITTED, "F", size),
        Lookup.ADMITTED_NODE_PORTS: admitted(_ADMITTED_NODE_PORTS, "G", 0),
    }


def fixed_chains(node: NodePlan, abilities: Abilities) -> dict[str, dict[str, Rules]]:
    hairpin = Rule((in_state(State.DNAT),), Jump(_HAIRPIN))
    filters = {
        _EXTERNAL_SERVICES: _UNLESS_TRANSLATED + _to_node_ports(node, _REFUSED_NODE_PORTS),
        xtables.FORWARD: (
            *_invalid_rules(abilities),
            *xtables.forward_rules(node.masquerade_mark),
            *_unanswered_rules(),
        ),
    }
    if node.loopback_node_ports:
        filters[_LOCALNET_GUARD] = (_localnet_guard(),)
    return {NAT: xtables.masquerade_chains(node.masquerade_mark, first=(hairpin,)), FILTER: filters}


def jumps(node: NodePlan) -> tuple[Hookup, ...]:
    """In upstream's order, so that taking over from it moves none."""

    def new_flows(chain: str, comment: str, *built_ins: str) -> list[Hookup]:
        return [hookup(FILTER, each, chain, comment, only_new=True) for each in built_ins]

    guarded = ("INPUT", "OUTPUT") if node.loopback_node_ports else ()
    return (
        *xtables.NAT_JUMPS,
        *[hookup(FILTER, each, _LOCALNET_GUARD, "") for each in guarded],
        *new_flows(
            PROXY_FIREWALL, "kubernetes load balancer firewall", "INPUT", "FORWARD", "OUTPUT"
        ),
        xtables.FORWARD_JUMP,
        *new_flows(SERVICES, "kubernetes service portals", "FORWARD", "OUTPUT"),
        hookup(FILTER, "INPUT", _NODE_PORTS, "kubernetes health check service ports"),
        *new_flows(
            _EXTERNAL_SERVICES, "kubernetes externally-visible service portals", "INPUT", "FORWARD"
        ),
    )


def _to_node_ports(node: NodePlan, chain: str) -> Rules:
    comment = Comment("kubernetes service nodeports")
    if node.node_port_addresses is not None:
        hosts = map(Cidr.host, node.node_port_addresses)
        return tuple(Rule((Destination(host), comment), Jump(chain)) for host in hosts)
    beyond_loopback = Destination(LOOPBACK[node.family], negated=True)
    scope = () if node.loopback_node_ports else (beyond_loopback,)
    return (Rule((*scope, comment, AddressType(Side.DESTINATION)), Jump(chain)),)


def _invalid_rules(abilities: Abilities) -> Rules:
    # NAT skips an out-of-window packet, and its receiver would answer it with a reset.
    count = (Count(INVALID_COUNTER),) if abilities.has_counters else ()
    drop = Rule((in_state(State.INVALID), *count), Verdict.DROP)
    return (drop,) if abilities.drops_invalid else ()


def _unanswered_rules() -> Rules:
    """Only a flow's first packet gets the mark, and until a reply comes it isn't established.

    SNAT follows forwarding, so a flow that has had it is one whose first packet was let through.
    """
    translated = (in_state(State.DNAT), in_state(State.SNAT))
    return tuple(Rule(translated, Jump(tree)) for tree in (_ADMITTED, _ADMITTED_NODE_PORTS))


def _localnet_guard() -> Rule:
    """With route_localnet on, a neighbour could otherwise reach what listens on 127.0.0.1."""
    loopback = LOOPBACK[Family.IPV4]
    matches = (
        Source(loopback, negated=True),
        Destination(loopback),
        Comment("block incoming localnet connections"),
        in_state(State.RELATED, State.ESTABLISHED, State.DNAT, negated=True),
    )
    return Rule(matches, Verdict.DROP)
