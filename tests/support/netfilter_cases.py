"""Rules that lean on netfilter's corners, each with the ending that Linux gives.

The walk is tested against them without root, and the lab holds them to the real kernel.
"""

from typing import NamedTuple

import msgspec

from e2e.lab.objects import endpoint, endpoint_slice, probe, small_cluster
from proxy.cluster.objects import EndpointSlice
from proxy.kernel.nftables.api import (
    AddChain,
    AddElements,
    AddSet,
    AddTable,
    AppendRule,
    Attachment,
    Hook,
    SetSpec,
    TableId,
)
from proxy.kernel.nftables.rules import (
    ACCEPT,
    CT_STATES,
    DROP,
    RETURN,
    Assign,
    Compare,
    DataType,
    Dnat,
    Field,
    Hash,
    Mapped,
    Masquerade,
    Random,
    Reject,
    VerdictKind,
    concat,
    goto,
    has_bits,
    is_protocol,
    jump,
    rule,
)
from proxy.net import Family, Transport, family_of, parse_address
from simulator.model.outcome import Probe

POD, NEIGHBOUR, REMOTE = "10.244.1.11", "10.244.1.12", "10.244.2.11"
NODE, CLIENT, VIP = "192.168.0.1", "203.0.113.9", "10.96.0.10"
NODE6, VIP6 = "fd00:192:168::1", "fd00:10:96::10"
FROM_POD = probe("default/pod-1-1", VIP, 80)
FROM_NODE = probe("node-1", VIP, 80)
FROM_OUTSIDE = probe(CLIENT, VIP, 80, via="node-1")
DROPPED, REJECTED = ("dropped", None, None), ("rejected", None, None)
IS_TCP = is_protocol(Transport.TCP)


class Case(NamedTuple):
    probe: Probe
    # For one table on node-1, in order.
    operations: list
    ending: tuple

    def install(self, kernel):
        table = TableId(family_of(self.probe.address), "case")
        kernel.nftables.commit(table, [AddTable(), *self.operations])


def cluster():
    result = small_cluster()
    for family, addresses in (("IPv4", [NODE, REMOTE, NEIGHBOUR, POD]), ("IPv6", [NODE6])):
        document = endpoint_slice("web", map(endpoint, addresses), family=family)
        result.slices[family] = msgspec.convert(document, EndpointSlice)
    return result


def chain(name, *rules, attachment=None):
    rules = [each if isinstance(each, list) else [each] for each in rules]
    return [AddChain(name, attachment), *(AppendRule(name, rule(*each)) for each in rules)]


def base(kind, hook, priority, *rules, policy=VerdictKind.ACCEPT, name=""):
    attachment = Attachment(kind, Hook[hook.upper()], priority, policy)
    return chain(f"{kind}-{hook}-{priority}{name}", *rules, attachment=attachment)


def to(address):
    packed = parse_address(address)
    return Compare(Field.daddr(family_of(packed)), packed)


def dnat(address, hook="prerouting", priority=-100, name=""):
    packed = parse_address(address)
    vip = VIP if family_of(packed) is Family.IPV4 else VIP6
    target = Dnat(concat(packed, (8080).to_bytes(2)))
    return base("nat", hook, priority, [IS_TCP, to(vip), target], name=name)


def delivered(address, source):
    return "delivered", f"[{address}]:8080" if ":" in address else f"{address}:8080", source


def by_hash_of_source():
    slots = {
        DataType.INTEGER.pack(slot): parse_address(address) + (8080).to_bytes(2) + bytes(2)
        for slot, address in enumerate([NEIGHBOUR, REMOTE, NODE])
    }
    pick = Dnat(Mapped(Hash(Field.IP_SADDR, 3, seed=7), "slots"))
    return [
        AddSet("slots", SetSpec(Random(3), concat(Field.IP_DADDR, Field.DPORT))),
        AddElements("slots", slots),
        *base("nat", "prerouting", -100, [IS_TCP, to(VIP), pick]),
    ]


MASQUERADE = base("nat", "postrouting", 100, [IS_TCP, Masquerade()])
TO_REMOTE = delivered(REMOTE, POD)
MARK = Assign(Field.MARK, DataType.MARK.pack(1))

CASES = {
    "a filter before NAT sees the virtual address": Case(
        FROM_POD, dnat(REMOTE) + base("filter", "prerouting", -110, [to(VIP), DROP]), DROPPED
    ),
    "a filter after NAT does not": Case(
        FROM_POD, dnat(REMOTE) + base("filter", "prerouting", -90, [to(VIP), DROP]), TO_REMOTE
    ),
    "NAT happens at -100 whatever its chain's priority": Case(
        FROM_POD,
        dnat(REMOTE, priority=-150) + base("filter", "prerouting", -120, [to(VIP), DROP]),
        DROPPED,
    ),
    "the earlier of two nat chains wins": Case(
        FROM_POD, dnat(REMOTE, priority=-110) + dnat(NEIGHBOUR), TO_REMOTE
    ),
    "of equal nat chains the last registered wins": Case(
        FROM_POD, dnat(NEIGHBOUR) + dnat(REMOTE, name="b"), TO_REMOTE
    ),
    "before conntrack every packet is invalid": Case(
        FROM_POD,
        dnat(REMOTE)
        + base(
            "filter",
            "prerouting",
            -300,
            [to(VIP), has_bits(Field.CT_STATE, CT_STATES["invalid"]), DROP],
        ),
        DROPPED,
    ),
    "accept ends only its own chain": Case(
        FROM_POD,
        dnat(REMOTE) + base("filter", "forward", 0, ACCEPT) + base("filter", "forward", 1, DROP),
        DROPPED,
    ),
    "a jump comes back": Case(
        FROM_POD,
        dnat(REMOTE)
        + chain("side", RETURN, DROP)
        + base("filter", "forward", 0, jump("side"), Reject()),
        REJECTED,
    ),
    "a goto falls to the policy": Case(
        FROM_POD,
        dnat(REMOTE)
        + chain("side")
        + base("filter", "forward", 0, goto("side"), ACCEPT, policy=VerdictKind.DROP),
        DROPPED,
    ),
    "a filter can drop the reply": Case(
        FROM_POD, dnat(REMOTE) + base("filter", "forward", 0, [to(POD), DROP]), DROPPED
    ),
    "a nat chain never sees the reply": Case(
        FROM_POD, dnat(REMOTE) + base("nat", "postrouting", 100, [to(POD), DROP]), TO_REMOTE
    ),
    "the source is chosen before output DNAT reroutes": Case(
        FROM_NODE, dnat(NEIGHBOUR, "output"), delivered(NEIGHBOUR, NODE)
    ),
    "masquerade takes the new route's address": Case(
        FROM_NODE, dnat(NEIGHBOUR, "output") + MASQUERADE, delivered(NEIGHBOUR, "10.244.1.1")
    ),
    "masquerade over loopback": Case(
        FROM_NODE, dnat(NODE, "output") + MASQUERADE, delivered(NODE, NODE)
    ),
    "masquerade over IPv6 loopback": Case(
        probe("node-1", VIP6, 80), dnat(NODE6, "output") + MASQUERADE, delivered(NODE6, NODE6)
    ),
    "a packet for the node itself is not masqueraded": Case(
        FROM_POD, dnat(NODE) + MASQUERADE, delivered(NODE, POD)
    ),
    "a mark survives loopback": Case(
        FROM_NODE,
        dnat(NODE, "output")
        + base("filter", "output", 0, [IS_TCP, MARK])
        + base("filter", "input", 0, [has_bits(Field.MARK, 1), DROP]),
        DROPPED,
    ),
    "hairpin needs masquerading": Case(FROM_POD, dnat(POD), DROPPED),
    "hairpin works with it": Case(FROM_POD, dnat(POD) + MASQUERADE, delivered(POD, "10.244.1.1")),
    "a reply that bypasses the NAT is lost": Case(FROM_OUTSIDE, dnat(REMOTE), DROPPED),
    "masquerading brings it back": Case(
        FROM_OUTSIDE, dnat(REMOTE) + MASQUERADE, delivered(REMOTE, NODE)
    ),
    "a node that misses the reply finds the next packet invalid": Case(
        probe(CLIENT, REMOTE, 8080, via="node-1"),
        base("filter", "forward", 0, [has_bits(Field.CT_STATE, CT_STATES["invalid"]), DROP]),
        DROPPED,
    ),
    "a closed port refuses": Case(probe("node-2", NODE, 81), [], REJECTED),
    "an untranslated packet leaves": Case(FROM_POD, [], ("unreachable", None, None)),
    "a hash of the pod picks as Linux does": Case(
        FROM_POD, by_hash_of_source(), delivered(NODE, POD)
    ),
}
