"""The sets and maps that all Services share.

None has a name that upstream uses or would delete, so either proxy can replace the other.
"""

import struct
from enum import StrEnum

from proxy.backends.nftables.shapes import SetShape
from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import Concat, Field, Operand, Random, concat
from proxy.net import Address, Family, Transport
from proxy.plan.model import Frontend, Target

TABLE_NAME = "kube-proxy"

NODE_PORT_ADDRESSES = "node-port-addresses"
SERVICE_ADDRESSES = "service-addresses"
HAIRPINS = "hairpins"
# The sets of pins that lately had no room for a client.
OVERFLOWS = "overflowed-pins"

POOLS = (Target.CLUSTER, Target.LOCAL)

pack_port = struct.Struct("!H2x").pack
pack_slot = struct.Struct("=I").pack
_pack_protocol = struct.Struct("B3x").pack


class Door(StrEnum):
    """The ways to find a frontend. Each has a verdict map for each thing that is asked of one."""

    ADDRESS = "frontend"
    NODE_PORT = "node-port"
    # By address and protocol alone. A Gate then tests the port.
    RANGE = "range"

    def __init__(self, prefix: str) -> None:
        self.dispatch = f"{prefix}s"
        self.refused = f"refused-{prefix}s"
        self.sticky = f"sticky-{prefix}s"
        self.guarded = f"guarded-{prefix}s"
        self.closing = f"closing-{prefix}s"

    @staticmethod
    def of(frontend: Frontend) -> "Door":
        if frontend.address is None:
            return Door.NODE_PORT
        return Door.ADDRESS if frontend.port else Door.RANGE

    def key(self, family: Family, *more: Operand) -> Concat:
        address = () if self is Door.NODE_PORT else (Field.daddr(family),)
        port = () if self is Door.RANGE else (Field.DPORT,)
        return concat(*address, Field.L4PROTO, *port, *more)


class OnDemand(SetShape, frozen=True):
    """A map that only annotations need. The rules that use it come and go with it."""

    door: Door

    def spec(self, family: Family) -> SetSpec:
        return SetSpec(self.door.key(family), holds_verdicts=True)


ON_DEMAND = {door.closing: OnDemand(door.closing, door) for door in Door} | {
    name: OnDemand(name, Door.RANGE)
    for name in (Door.RANGE.dispatch, Door.RANGE.refused, Door.RANGE.sticky, Door.RANGE.guarded)
}


def frontend_key(frontend: Frontend, protocol: Transport) -> bytes:
    port = pack_port(frontend.port) if frontend.port else b""
    return (frontend.address or b"") + _pack_protocol(protocol) + port


def read_frontend_key(key: bytes, door: Door) -> tuple[Address | None, Transport, int]:
    whole = key + bytes(4) if door is Door.RANGE else key
    return whole[:-8] or None, Transport(whole[-8]), int.from_bytes(whole[-4:-2])


def hairpin_key(family: Family) -> Concat:
    return concat(Field.saddr(family), Field.daddr(family))


def set_specs(family: Family) -> dict[str, SetSpec]:
    daddr = Field.daddr(family)
    specs = {
        NODE_PORT_ADDRESSES: SetSpec(daddr),
        SERVICE_ADDRESSES: SetSpec(daddr),
        HAIRPINS: SetSpec(hairpin_key(family)),
        Door.ADDRESS.guarded: SetSpec(Door.ADDRESS.key(family), holds_verdicts=True),
        OVERFLOWS: SetSpec(Random(1), is_dynamic=True, size=1 << 16),
    }
    for door in (Door.ADDRESS, Door.NODE_PORT):
        for name in (door.dispatch, door.refused, door.sticky):
            specs[name] = SetSpec(door.key(family), holds_verdicts=True)
    return dict(sorted(specs.items()))
