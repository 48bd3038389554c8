"""The chains that every node has: the hooks, and the lookups that they lead to."""

from collections.abc import Container

from proxy.backends.nftables import sets
from proxy.backends.nftables.refusals import NO_ENDPOINTS, REFUSE
from proxy.backends.nftables.rosters import ROSTERS
from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.api import Attachment, Chain, Hook, Table
from proxy.kernel.nftables.rules import (
    CT_STATES,
    CT_STATUSES,
    DROP,
    TCP_FLAGS,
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
    is_protocol,
    jump,
    rule,
)
from proxy.net import Cidr, Family, Transport
from proxy.plan.model import NodePlan

_DISPATCH = "dispatch"
_CHECK_ADDRESS = "check-service-address"

_LOOPBACK = {Family.IPV4: Cidr.parse("127.0.0.0/8"), Family.IPV6: Cidr.parse("::1/128")}
_IS_NEW = has_bits(Field.CT_STATE, CT_STATES["new"])
_IS_TRANSLATED = has_bits(Field.CT_STATUS, CT_STATUSES["dnat"])
_IS_UNTRANSLATED = has_bits(Field.CT_STATUS, CT_STATUSES["dnat"], negated=True)
# Conntrack takes the next packet of a connection whose flow was deleted for a new flow's first.
_IS_MIDSTREAM = (
    is_protocol(Transport.TCP),
    has_bits(Field.TCP_FLAGS, TCP_FLAGS["syn"], negated=True),
)


def skeleton(node: NodePlan, on_demand: Container[str] = ()) -> dict[str, Chain]:
    """The base chains have upstream's names, hooks and priorities.

    `on_demand` names those of such maps that are there.
    """

    def look_up(door: Door, name: str, *conditions: Statement) -> tuple[Rule, ...]:
        if name in sets.ON_DEMAND and name not in on_demand:
            return ()
        if door is Door.NODE_PORT:
            conditions += _to_node_port_address(node)
        return (rule(*conditions, VerdictMap(door.key(node.family), name)),)

    guard = look_up(Door.ADDRESS, Door.ADDRESS.guarded, _IS_NEW)
    lookups: tuple[Rule, ...] = ()
    for door in Door:
        guard += look_up(door, door.closing, _IS_NEW, *_IS_MIDSTREAM)
        # Only here is it known that no declared port, with other source ranges, has the packet.
        lookups += look_up(door, door.guarded) if door is Door.RANGE else ()
        lookups += look_up(door, door.sticky) + look_up(door, door.dispatch)
        lookups += (_to_rosters(node.family),) if door is Door.ADDRESS else ()
    dispatch = (rule(jump(_DISPATCH)),)
    # A translated packet is another Service's, even if its endpoint has this one's address.
    refuse = {door: look_up(door, door.refused, _IS_NEW, _IS_UNTRANSLATED) for door in Door}
    in_transit = (*refuse[Door.ADDRESS], *refuse[Door.RANGE], rule(_IS_NEW, jump(_CHECK_ADDRESS)))
    arriving = refuse[Door.ADDRESS] + refuse[Door.NODE_PORT]
    return {
        "filter-prerouting-pre-dnat": Chain(guard, Attachment("filter", Hook.PREROUTING, -110)),
        "filter-output-pre-dnat": Chain(guard, Attachment("filter", Hook.OUTPUT, -110)),
        "nat-prerouting": Chain(dispatch, Attachment("nat", Hook.PREROUTING, -100)),
        "nat-output": Chain(dispatch, Attachment("nat", Hook.OUTPUT, -100)),
        "filter-input": Chain(arriving, Attachment("filter", Hook.INPUT, 0)),
        "filter-forward": Chain(in_transit, Attachment("filter", Hook.FORWARD, 0)),
        "filter-output": Chain(in_transit, Attachment("filter", Hook.OUTPUT, 0)),
        "nat-postrouting": Chain(_postrouting(node), Attachment("nat", Hook.POSTROUTING, 100)),
        _DISPATCH: Chain(lookups),
        _CHECK_ADDRESS: Chain(_check_service_address(node)),
        REFUSE: Chain((NO_ENDPOINTS,)),
    }


def with_way_to_rosters(old: Table, family: Family) -> Table:
    """Version 0.1.0's table, whose packets in flight must find a frontend that joins a roster."""
    if ROSTERS in old.chains:
        return old  # An upgrade was cut short, and its rosters may be serving already.
    dispatch = Chain((*old.chains.get(_DISPATCH, Chain()).rules, _to_rosters(family)))
    return Table(old.chains | {_DISPATCH: dispatch, ROSTERS: Chain()}, old.sets, old.elements)


def _to_rosters(family: Family) -> Rule:
    return rule(InSet(Field.daddr(family), sets.SERVICE_ADDRESSES), jump(ROSTERS))


def _to_node_port_address(node: NodePlan) -> tuple[Statement, ...]:
    daddr = Field.daddr(node.family)
    if node.node_port_addresses is not None:
        return (InSet(daddr, sets.NODE_PORT_ADDRESSES),)
    return is_local(Field.DADDR_TYPE), in_cidr(daddr, _LOOPBACK[node.family], negated=True)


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
