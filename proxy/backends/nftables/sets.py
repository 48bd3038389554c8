"""The sets and maps that every node has.

None has a name that upstream uses or would delete, so either proxy can replace the other.
"""

import struct
from enum import StrEnum

from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import Concat, Field, Operand, Random, concat
from proxy.net import Family, Transport
from proxy.plan.model import Frontend, Target

TABLE_NAME = "kube-proxy"

NODE_PORT_ADDRESSES = "node-port-addresses"
SERVICE_ADDRESSES = "service-addresses"
HAIRPINS = "hairpins"
GUARDED = "guarded-frontends"
# The sets of pins that lately had no room for a client.
OVERFLOWS = "overflowed-pins"

POOLS = (Target.CLUSTER, Target.LOCAL)

pack_port = struct.Struct("!H2x").pack
_pack_protocol = struct.Struct("B3x").pack


class Door(StrEnum):
    """The two ways to find a frontend: by address, protocol and port, or as a NodePort."""

    ADDRESS = "frontend"
    NODE_PORT = "node-port"

    def __init__(self, prefix: str) -> None:
        self.dispatch = f"{prefix}s"
        self.refused = f"refused-{prefix}s"
        self.sticky = f"sticky-{prefix}s"

    def key(self, family: Family, *more: Operand) -> Concat:
        address = (Field.daddr(family),) if self is Door.ADDRESS else ()
        return concat(*address, Field.L4PROTO, Field.DPORT, *more)


def frontend_key(frontend: Frontend, protocol: Transport) -> bytes:
    return (frontend.address or b"") + _pack_protocol(protocol) + pack_port(frontend.port)


def hairpin_key(family: Family) -> Concat:
    return concat(Field.saddr(family), Field.daddr(family))


def set_specs(family: Family) -> dict[str, SetSpec]:
    daddr = Field.daddr(family)
    specs = {
        NODE_PORT_ADDRESSES: SetSpec(daddr),
        SERVICE_ADDRESSES: SetSpec(daddr),
        HAIRPINS: SetSpec(hairpin_key(family)),
        GUARDED: SetSpec(Door.ADDRESS.key(family), holds_verdicts=True),
        OVERFLOWS: SetSpec(Random(1), is_dynamic=True, size=1 << 16),
    }
    for door in Door:
        for name in (door.dispatch, door.refused, door.sticky):
            specs[name] = SetSpec(door.key(family), holds_verdicts=True)
    return dict(sorted(specs.items()))
