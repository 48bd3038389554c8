"""An nftables rule, as a list of statements over typed operands.

Values are bytes as the kernel holds them in a register: packet fields in network order, and
metadata in the host's. The parts of a concatenation are each padded to four bytes.
"""

import sys
from enum import Enum
from functools import cache
from typing import Literal, TypeAlias

from msgspec import Struct

from proxy.net import Cidr, Family, Transport


class DataType(Enum):
    """nft's name for a type, its number, its size in bytes, and whether it is in host order."""

    INTEGER = "integer", 4, 4, True
    IPV4_ADDRESS = "ipv4_addr", 7, 4, False
    IPV6_ADDRESS = "ipv6_addr", 8, 16, False
    PROTOCOL = "inet_proto", 12, 1, False
    PORT = "inet_service", 13, 2, False
    TCP_FLAGS = "tcp_flag", 15, 1, False
    MARK = "mark", 19, 4, True
    CLASS_ID = "classid", 23, 4, True
    CT_STATE = "ct_state", 26, 4, True
    CT_STATUS = "ct_status", 28, 4, True
    ADDRESS_TYPE = "fib_addrtype", 38, 4, True
    INTERFACE_NAME = "ifname", 41, 16, False

    def __init__(self, text: str, number: int, size: int, in_host_order: bool) -> None:
        self.text = text
        self.number = number
        self.size = size
        self.in_host_order = in_host_order
        self.byte_order: Literal["little", "big"] = sys.byteorder if in_host_order else "big"

    def pack(self, number: int) -> bytes:
        return number.to_bytes(self.size, self.byte_order)

    def unpack(self, value: bytes) -> int:
        return int.from_bytes(value[: self.size], self.byte_order)


class Field(Enum):
    """Something that a rule can read from a packet or about it."""

    IP_SADDR = "ip saddr", DataType.IPV4_ADDRESS
    IP_DADDR = "ip daddr", DataType.IPV4_ADDRESS
    IP6_SADDR = "ip6 saddr", DataType.IPV6_ADDRESS
    IP6_DADDR = "ip6 daddr", DataType.IPV6_ADDRESS
    L4PROTO = "meta l4proto", DataType.PROTOCOL
    SPORT = "th sport", DataType.PORT
    DPORT = "th dport", DataType.PORT
    TCP_FLAGS = "tcp flags", DataType.TCP_FLAGS
    MARK = "meta mark", DataType.MARK
    PRIORITY = "meta priority", DataType.CLASS_ID
    IIFNAME = "iifname", DataType.INTERFACE_NAME
    OIFNAME = "oifname", DataType.INTERFACE_NAME
    CT_STATE = "ct state", DataType.CT_STATE
    CT_STATUS = "ct status", DataType.CT_STATUS
    CT_MARK = "ct mark", DataType.MARK
    SADDR_TYPE = "fib saddr type", DataType.ADDRESS_TYPE
    DADDR_TYPE = "fib daddr type", DataType.ADDRESS_TYPE

    # Rules are hashed by the ten thousand, and Enum's own hash is a call into Python.
    __hash__ = object.__hash__

    def __init__(self, text: str, data_type: DataType) -> None:
        self.text = text
        self.data_type = data_type

    @staticmethod
    def saddr(family: Family) -> "Field":
        return Field.IP_SADDR if family is Family.IPV4 else Field.IP6_SADDR

    @staticmethod
    def daddr(family: Family) -> "Field":
        return Field.IP_DADDR if family is Family.IPV4 else Field.IP6_DADDR


CT_STATES = {"invalid": 1, "established": 2, "related": 4, "new": 8, "untracked": 64}
CT_STATUSES = {"expected": 1, "seen-reply": 2, "assured": 4, "confirmed": 8, "snat": 16, "dnat": 32}
TCP_FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ecn": 64, "cwr": 128}
ADDRESS_TYPES = {"unspec": 0, "unicast": 1, "local": 2, "broadcast": 3, "multicast": 5}


class Random(Struct, frozen=True):
    """One of `modulus` integers, from `offset` upwards, each as likely as the others."""

    modulus: int
    offset: int = 0


class Hash(Struct, frozen=True):
    """The kernel's Jenkins hash of a field, scaled to below `modulus`."""

    field: Field
    modulus: int
    seed: int


class Masked(Struct, frozen=True):
    """`(operand & mask) ^ xor`, which is how the kernel does every bitwise operation."""

    operand: "Operand"
    mask: bytes
    xor: bytes


class Concat(Struct, frozen=True):
    parts: tuple["Operand", ...]


class Mapped(Struct, frozen=True):
    """The value that a map holds for a key. Without one, the rule ends there."""

    key: "Operand"
    map: str


Operand: TypeAlias = Field | Random | Hash | Masked | Concat | Mapped | bytes


class Compare(Struct, frozen=True):
    """A `value` shorter than the operand is compared with its start, as for a name's prefix."""

    operand: Operand
    value: bytes
    negated: bool = False


class Below(Struct, frozen=True):
    """Whether a number is less than `limit`."""

    operand: Operand
    limit: int
    negated: bool = False


class InSet(Struct, frozen=True):
    key: Operand
    set: str
    negated: bool = False


class Assign(Struct, frozen=True):
    field: Field
    value: Operand


class UpdateSet(Struct, frozen=True):
    """Add an element, or renew one that is there without altering its data.

    If the set is full, the rule ends there.
    """

    set: str
    key: Operand
    data: Operand | None = None
    timeout_ms: int = 0


class DeleteFromSet(Struct, frozen=True):
    set: str
    key: Operand
    # The kernel ignores it, but insists on it for a map.
    data: Operand | None = None


class Dnat(Struct, frozen=True):
    """`target` yields an address and then, unless the packet keeps its own, a port."""

    target: Operand
    keeps_port: bool = False


class Masquerade(Struct, frozen=True):
    fully_random: bool = False


class Reject(Struct, frozen=True):
    """Drop the packet, and answer with ICMP "port unreachable", or with a TCP reset."""

    with_reset: bool = False


class VerdictKind(Enum):
    DROP = 0
    ACCEPT = 1
    CONTINUE = -1
    JUMP = -3
    GOTO = -4
    RETURN = -5

    __hash__ = object.__hash__  # As for a Field.


class Verdict(Struct, frozen=True):
    kind: VerdictKind
    chain: str = ""
    # Only as a map's value: the element's comment.
    comment: str = ""


class VerdictMap(Struct, frozen=True):
    key: Operand
    map: str


class Opaque(Struct, frozen=True):
    """Part of another program's rule, which these types can't express. It can't be written."""

    text: str


Statement: TypeAlias = (
    Compare
    | Below
    | InSet
    | Assign
    | UpdateSet
    | DeleteFromSet
    | Dnat
    | Masquerade
    | Reject
    | Verdict
    | VerdictMap
    | Opaque
)


class Rule(Struct, frozen=True):
    """The statements run in order, until a match fails or one gives a verdict."""

    statements: tuple[Statement, ...]
    comment: str = ""


ACCEPT = Verdict(VerdictKind.ACCEPT)
DROP = Verdict(VerdictKind.DROP)
RETURN = Verdict(VerdictKind.RETURN)


def rule(*statements: Statement, comment: str = "") -> Rule:
    return Rule(statements, comment)


def jump(chain: str, comment: str = "") -> Verdict:
    return Verdict(VerdictKind.JUMP, chain, comment)


def goto(chain: str, comment: str = "") -> Verdict:
    return Verdict(VerdictKind.GOTO, chain, comment)


def concat(*parts: Operand) -> Concat:
    return Concat(parts)


def constant(number: int) -> Random:
    """A number as part of a key. nft 1.0.6 can list and load no plainer form of one."""
    return Random(1, number)


def in_cidr(field: Field, cidr: Cidr, negated: bool = False) -> Compare:
    return Compare(Masked(field, cidr.mask, bytes(len(cidr.first))), cidr.first, negated)


def has_bits(field: Field, bits: int, negated: bool = False) -> Compare:
    """Matches if any of the bits is set."""
    zero = field.data_type.pack(0)
    return Compare(Masked(field, field.data_type.pack(bits), zero), zero, not negated)


@cache
def is_protocol(protocol: Transport) -> Compare:
    return Compare(Field.L4PROTO, DataType.PROTOCOL.pack(protocol))


def is_local(address_type: Field) -> Compare:
    return Compare(address_type, DataType.ADDRESS_TYPE.pack(ADDRESS_TYPES["local"]))


def padded(size: int) -> int:
    return (size + 3) & ~3


def parts_of(operand: Operand) -> tuple[Operand, ...]:
    return operand.parts if isinstance(operand, Concat) else (operand,)


def type_of(operand: Operand) -> DataType:
    """The type of anything but a concatenation, a map's value or a constant."""
    match operand:
        case Field():
            return operand.data_type
        case Masked(inner):
            return type_of(inner)
        case Random() | Hash():
            return DataType.INTEGER
    raise TypeError(f"{operand!r} has no type of its own")


def size_of(operand: Operand) -> int:
    """The size in bytes of anything but a map's value."""
    if isinstance(operand, Concat):
        return sum(padded(size_of(part)) for part in operand.parts)
    return len(operand) if isinstance(operand, bytes) else type_of(operand).size
