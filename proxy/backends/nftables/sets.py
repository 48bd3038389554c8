"""The sets and maps that hold the Services, but for those of `pools.py`. Every node has them all.

None has a name that upstream uses or would delete, so either proxy can replace the other.
"""

from enum import StrEnum

from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import Concat, Field, Hash, Operand, Random, concat
from proxy.net import Family, Transport
from proxy.plan.model import Target

TABLE_NAME = "kube-proxy"

NODE_PORT_ADDRESSES = "node-port-addresses"
SERVICE_ADDRESSES = "service-addresses"
HAIRPINS = "hairpins"
GUARDED = "guarded-frontends"
# One for each protocol: nft 1.0.6 can't reload an interval set that is keyed on the protocol.
ALLOWED_SOURCES = {protocol: f"allowed-{protocol.label}-sources" for protocol in Transport}

POOLS = (Target.CLUSTER, Target.LOCAL)
STICKY_IDS = "sticky-ids"
STICKY_PINS = "sticky-pins"
STICKY_TARGETS = "sticky-targets"
STICKY_MEMBERS = {pool: f"sticky-{pool.value}-members" for pool in POOLS}
MAX_PINS = 1 << 20


class Door(StrEnum):
    """The two ways to find a frontend: by address, protocol and port, or as a NodePort."""

    ADDRESS = "frontend"
    NODE_PORT = "node-port"

    def __init__(self, prefix: str) -> None:
        self.dispatch = f"{prefix}s"
        self.refused = f"refused-{prefix}s"
        self.sticky_ids = f"{prefix}-sticky-ids"

    def key(self, family: Family, *more: Operand) -> Concat:
        address = (Field.daddr(family),) if self is Door.ADDRESS else ()
        return concat(*address, Field.L4PROTO, Field.DPORT, *more)


def hairpin_key(family: Family) -> Concat:
    return concat(Field.saddr(family), Field.daddr(family))


def source_key(family: Family) -> Concat:
    return concat(Field.daddr(family), Field.DPORT, Field.saddr(family))


def member_key(family: Family) -> Concat:
    return concat(Field.PRIORITY, Field.daddr(family))


def pin_key(family: Family) -> Concat:
    # nft 1.0.6 aborts on a longer key. Two clients whose hashes collide merely share a pin.
    client = Field.IP_SADDR if family is Family.IPV4 else Hash(Field.IP6_SADDR, 0xFFFFFFFF, seed=1)
    return concat(client, Field.PRIORITY)


def set_specs(family: Family) -> dict[str, SetSpec]:
    daddr = Field.daddr(family)
    endpoint = concat(daddr, Field.DPORT)
    client = Field.IP_SADDR if family is Family.IPV4 else Random(1)
    specs = {
        NODE_PORT_ADDRESSES: SetSpec(daddr),
        SERVICE_ADDRESSES: SetSpec(daddr),
        HAIRPINS: SetSpec(hairpin_key(family)),
        GUARDED: SetSpec(Door.ADDRESS.key(family), holds_verdicts=True),
        STICKY_IDS: SetSpec(Field.PRIORITY),
        STICKY_PINS: SetSpec(concat(client, Field.PRIORITY), daddr, is_dynamic=True, size=MAX_PINS),
        STICKY_TARGETS: SetSpec(concat(Field.PRIORITY, daddr, Field.L4PROTO), endpoint),
    }
    for name in ALLOWED_SOURCES.values():
        specs[name] = SetSpec(source_key(family), has_intervals=True)
    for pool in POOLS:
        specs[STICKY_MEMBERS[pool]] = SetSpec(member_key(family))
    for door in Door:
        specs[door.dispatch] = specs[door.refused] = SetSpec(door.key(family), holds_verdicts=True)
        specs[door.sticky_ids] = SetSpec(door.key(family), Field.PRIORITY)
    return dict(sorted(specs.items()))
