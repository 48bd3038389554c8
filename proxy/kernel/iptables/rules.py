"""An iptables rule: matches, tried in order, and a target."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from proxy.net import Address, Cidr

ALL_BITS = 0xFFFFFFFF
MAX_COMMENT_BYTES = 255


class Side(StrEnum):
    SOURCE = "src"
    DESTINATION = "dst"


class _Value(Struct, frozen=True, gc=False):
    pass


class _Condition(_Value, frozen=True, kw_only=True):
    negated: bool = False


class Source(_Condition, frozen=True):
    cidr: Cidr


class Destination(_Condition, frozen=True):
    cidr: Cidr


class InInterface(_Condition, frozen=True):
    name: str  # A final "+" makes it a prefix.


class OutInterface(_Condition, frozen=True):
    name: str


class IpProtocol(_Condition, frozen=True):
    number: int


class Port(_Condition, frozen=True):
    """A range of ports. The rule must also hold the IpProtocol match for `protocol`."""

    protocol: int
    first: int
    last: int
    side: Side = Side.DESTINATION


class MultiPort(_Condition, frozen=True):
    ranges: tuple[tuple[int, int], ...]
    side: Side | None = Side.DESTINATION  # None: either.


class TcpFlags(_Condition, frozen=True):
    examined: frozenset[str]
    expected: frozenset[str]


class Comment(_Value, frozen=True):
    """Always matches. It is a match because its place counts when a rule is to be deleted."""

    text: str


class Mark(_Condition, frozen=True):
    value: int
    mask: int = ALL_BITS


class State(StrEnum):
    INVALID = "INVALID"
    NEW = "NEW"
    RELATED = "RELATED"
    ESTABLISHED = "ESTABLISHED"
    UNTRACKED = "UNTRACKED"
    SNAT = "SNAT"
    DNAT = "DNAT"


class ConntrackState(_Condition, frozen=True):
    """The connection is in any of these states."""

    states: frozenset[State]


class OriginalAddress(_Condition, frozen=True):
    """An address of the connection's first packet, before NAT."""

    cidr: Cidr
    side: Side = Side.DESTINATION


class OriginalPort(_Condition, frozen=True):
    first: int
    last: int
    side: Side = Side.DESTINATION


class AddressType(_Condition, frozen=True):
    side: Side
    type: str = "LOCAL"


class Chance(_Condition, frozen=True):
    """The `statistic` match in random mode, as the kernel holds it: a share of 2**31."""

    share: int

    @classmethod
    def of(cls, probability: float) -> "Chance":
        return cls(round(probability * 2**31))

    @property
    def probability(self) -> float:
        return self.share / 2**31


class RecentAction(StrEnum):
    SET = "set"  # Note the address, and match.
    CHECK = "rcheck"  # Match if it was noted in the last `seconds` (0: ever).
    UPDATE = "update"  # The same, and note it again if so.


class Recent(_Condition, frozen=True):
    """A named list of addresses. It lasts for as long as some rule names it."""

    action: RecentAction
    name: str
    seconds: int = 0
    reap: bool = False
    side: Side = Side.SOURCE


class InSet(_Condition, frozen=True):
    """The packet is in an ipset. There is a side for each part of the set's entries."""

    name: str
    sides: tuple[Side, ...]


class IsIpvs(_Condition, frozen=True):
    """The packet belongs to an IPVS connection."""


class Count(_Value, frozen=True):
    """Always matches, and adds to an nfacct counter, which must exist."""

    name: str


class OpaqueMatch(_Value, frozen=True):
    """Another program's match, as the words that iptables-save gave."""

    words: tuple[str, ...]


Match: TypeAlias = (
    Source
    | Destination
    | InInterface
    | OutInterface
    | IpProtocol
    | Port
    | MultiPort
    | TcpFlags
    | Comment
    | Mark
    | ConntrackState
    | OriginalAddress
    | OriginalPort
    | AddressType
    | Chance
    | Recent
    | InSet
    | IsIpvs
    | Count
    | OpaqueMatch
)


class Verdict(StrEnum):
    ACCEPT = "ACCEPT"
    DROP = "DROP"
    RETURN = "RETURN"


class Jump(_Value, frozen=True):
    chain: str


class Goto(_Value, frozen=True):
    chain: str


class Dnat(_Value, frozen=True):
    """With a port, the rule must also hold an IpProtocol match."""

    address: Address
    port: int | None = None


class Snat(_Value, frozen=True):
    address: Address
    random_fully: bool = False


class Masquerade(_Value, frozen=True):
    random_fully: bool = False


class SetMark(_Value, frozen=True):
    """Clear the bits of `mask`, then flip those of `value`."""

    value: int
    mask: int


class Reject(_Value, frozen=True):
    reply: str | None = None  # None: the family's "port unreachable".


class OpaqueTarget(_Value, frozen=True):
    name: str
    words: tuple[str, ...] = ()


Target: TypeAlias = (
    Verdict | Jump | Goto | Dnat | Snat | Masquerade | SetMark | Reject | OpaqueTarget
)

# These are fields of a rule rather than extensions, so they are always listed first, in this order.
HEADER_MATCHES = (Source, Destination, InInterface, OutInterface, IpProtocol)
_RANKS: dict[type, int] = {kind: rank for rank, kind in enumerate(HEADER_MATCHES)}


class Rule(_Value, frozen=True):
    """It reads back equal to itself if its matches are `in_listed_order`."""

    matches: tuple[Match, ...] = ()
    target: Target | None = None

    @property
    def comment(self) -> str:
        return next((match.text for match in self.matches if isinstance(match, Comment)), "")

    @property
    def next_chain(self) -> str | None:
        return self.target.chain if isinstance(self.target, Jump | Goto) else None


def in_listed_order(*matches: Match) -> tuple[Match, ...]:
    return tuple(sorted(matches, key=lambda match: _RANKS.get(type(match), len(_RANKS))))


def in_state(*states: State, negated: bool = False) -> ConntrackState:
    return ConntrackState(frozenset(states), negated=negated)
