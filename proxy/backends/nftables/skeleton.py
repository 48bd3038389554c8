"""The chains that every node has: the hooks, and the lookups that they lead to."""

from proxy.backends.nftables import sets
from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.api import Attachment, Chain, Hook
from proxy.kernel.nftables.rules import (
    CT_STATES,
    CT_STATUSES,
    DROP,
    Assign,
    DataType,
    Field,
    InSet,
    Masked,
    Masquerade,
    Reject,
    Rule,
    Statement,
    VerdictMap,
    has_bits,
    in_cidr,
    is_local,
    jump,
    rule,
)
from proxy.net import Cidr, Family
from proxy.plan.model import NodePlan

REFUSE = "refuse"
_DISPATCH = "dispatch"
_CHECK_ADDRESS = "check-service-address"

_LOOPBACK = {Family.IPV4: Cidr.parse("127.0.0.0/8"), Family.IPV6: Cidr.parse("::1/128")}
_IS_NEW = has_bits(Field.CT_STATE, CT_STATES["new"])
_IS_TRANSLATED = has_bits(Field.CT_STATUS, CT_STATUSES["dnat"])
_IS_UNTRANSLATED = has_bits(Field.CT_STATUS, CT_STATUSES["dnat"], negated=True)


def skeleton(node: NodePlan) -> dict[str, Chain]:
    """The base chains have upstream's names, hooks and priorities."""
    family = node.family
    guard = (rule(_IS_NEW, VerdictMap(Door.ADDRESS.key(family), sets.GUARDED)),)
    dispatch = (rule(jump(_DISPATCH)),)
    refuse = _refusal(Door.ADDRESS, family)
    in_transit = (refuse, rule(_IS_NEW, jump(_CHECK_ADDRESS)))
    arriving = (refuse, _refusal(Door.NODE_PORT, family, *_to_node_port_address(node)))
    return {
        "filter-prerouting-pre-dnat": Chain(guard, Attachment("filter", Hook.PREROUTING, -110)),
        "filter-output-pre-dnat": Chain(guard, Attachment("filter", Hook.OUTPUT, -110)),
        "nat-prerouting": Chain(dispatch, Attachment("nat", Hook.PREROUTING, -100)),
        "nat-output": Chain(dispatch, Attachment("nat", Hook.OUTPUT, -100)),
        "filter-input": Chain(arriving, Attachment("filter", Hook.INPUT, 0)),
        "filter-forward": Chain(in_transit, Attachment("filter", Hook.FORWARD, 0)),
        "filter-output": Chain(in_transit, Attachment("filter", Hook.OUTPUT, 0)),
        "nat-postrouting": Chain(_postrouting(node), Attachment("nat", Hook.POSTROUTING, 100)),
        _DISPATCH: Chain(_dispatch(node)),
        _CHECK_ADDRESS: Chain(_check_service_address(node)),
        REFUSE: Chain((rule(Reject(), comment="the Service port has no endpoints"),)),
    }


def _to_node_port_address(node: NodePlan) -> tuple[Statement, ...]:
    daddr = Field.daddr(node.family)
    if node.node_port_addresses is not None:
        return (InSet(daddr, sets.NODE_PORT_ADDRESSES),)
    return is_local(Field.DADDR_TYPE), in_cidr(daddr, _LOOPBACK[node.family], negated=True)


def _dispatch(node: NodePlan) -> tuple[Rule, ...]:
    conditions = {Door.ADDRESS: (), Door.NODE_PORT: _to_node_port_address(node)}
    return tuple(
        rule(*conditions[door], VerdictMap(door.key(node.family), name))
        for door in Door
        for name in (door.sticky, door.dispatch)
    )


def _refusal(door: Door, family: Family, *conditions: Statement) -> Rule:
    # A translated packet is another Service's, even if its endpoint has this one's address.
    lookup = VerdictMap(door.key(family), door.refused)
    return rule(_IS_NEW, _IS_UNTRANSLATED, *conditions, lookup)


def _check_service_address(node: NodePlan) -> tuple[Rule, ...]:
    daddr = Field.daddr(node.family)
    unused_port = rule(
        InSet(daddr, sets.SERVICE_ADDRESSES), Reject(), comment="the Service has no such port"
    )
    unallocated = [
        rule(in_cidr(daddr, cidr), DROP, comment="no Service has this ClusterIP")
        for cidr in node.service_cidrs
    ]
    return unused_port, *unallocated


def _postrouting(node: NodePlan) -> tuple[Rule, ...]:
    mark = node.masquerade_mark
    unmarked = Masked(Field.MARK, DataType.MARK.pack(0xFFFFFFFF), DataType.MARK.pack(mark))
    masquerade = Masquerade(fully_random=True)
    return (
        # The mark is cleared, or a packet that is encapsulated next would be masqueraded twice.
        rule(has_bits(Field.MARK, mark), Assign(Field.MARK, unmarked), masquerade),
        rule(
            _IS_TRANSLATED,
            InSet(sets.hairpin_key(node.family), sets.HAIRPINS),
            masquerade,
            comment="an endpoint reached itself",
        ),
    )
