"""Tables, chains and sets, and the transactions that change them."""

from collections.abc import Collection, Container, Iterable, Mapping
from enum import Enum
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from proxy.kernel.nftables.rules import Operand, Rule, Verdict, VerdictKind
from proxy.net import Family


class Hook(Enum):
    PREROUTING = 0
    INPUT = 1
    FORWARD = 2
    OUTPUT = 3
    POSTROUTING = 4


class Attachment(Struct, frozen=True):
    """Where a base chain meets packets."""

    type: str  # "filter", "nat" or "route"
    hook: Hook
    priority: int
    policy: VerdictKind = VerdictKind.ACCEPT


class Chain(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()
    attachment: Attachment | None = None


class SetSpec(Struct, frozen=True):
    """A set or a map. `key` and `data` are examples of their types, as in nft's `typeof`."""

    # None for another program's set, if these types can't express it.
    key: Operand | None
    data: Operand | None = None
    holds_verdicts: bool = False
    # Its keys are Spans, which may not overlap.
    has_intervals: bool = False
    # Rules fill it, with elements that expire. A Table never holds those.
    is_dynamic: bool = False
    # The most elements that it takes; 0 for no limit.
    size: int = 0
    # Each element of this dynamic set counts the packets that update it.
    counts_packets: bool = False

    @property
    def is_map(self) -> bool:
        return self.holds_verdicts or self.data is not None


class Span(NamedTuple):
    """The keys whose every part lies between that part of `first` and of `last`."""

    first: bytes
    last: bytes


ElementKey: TypeAlias = bytes | Span
# A plain set's element has None, or its comment.
ElementData: TypeAlias = bytes | Verdict | str | None
Elements: TypeAlias = dict[ElementKey, ElementData]


def comment_of(data: ElementData) -> str:
    return data.comment if isinstance(data, Verdict) else data if isinstance(data, str) else ""


class Expiring(NamedTuple):
    """What a dynamic set holds for a key."""

    data: bytes | None
    ms_left: int
    packets: int = 0


class Table(Struct):
    chains: dict[str, Chain] = {}
    sets: dict[str, SetSpec] = {}
    # By the set's name, with an entry for every set.
    elements: dict[str, Elements] = {}
    # A dormant table's chains see no packets.
    is_dormant: bool = False


class TableId(NamedTuple):
    family: Family
    name: str


class AddTable(Struct, frozen=True):
    """Create the table, unless it is there."""


class DeleteTable(Struct, frozen=True):
    """Delete the table and all that it holds."""


class AddChain(Struct, frozen=True):
    """Create a chain, or set the policy of one that is there and attached in the same way."""

    name: str
    attachment: Attachment | None = None


class FlushChain(Struct, frozen=True):
    name: str


class DeleteChain(Struct, frozen=True):
    """Delete a chain with its rules. Nothing may lead to it any more."""

    name: str


class AppendRule(Struct, frozen=True):
    chain: str
    rule: Rule


class AddSet(Struct, frozen=True):
    name: str
    spec: SetSpec


class DeleteSet(Struct, frozen=True):
    """Delete a set with its elements. No rule may use it any more."""

    name: str


class AddElements(Struct, frozen=True):
    """An element that is already there must have the same data."""

    set: str
    elements: Mapping[ElementKey, ElementData]


class AddExpiring(Struct, frozen=True):
    """Put keys in a dynamic set, as if rules with this timeout had added them a while ago."""

    set: str
    timeout_ms: int
    ms_left: Mapping[bytes, int]


class DeleteElements(Struct, frozen=True):
    set: str
    keys: Collection[ElementKey]


Operation: TypeAlias = (
    AddTable
    | DeleteTable
    | AddChain
    | FlushChain
    | DeleteChain
    | AppendRule
    | AddSet
    | DeleteSet
    | AddElements
    | AddExpiring
    | DeleteElements
)


class TableWatch(Protocol):
    def was_touched(self) -> bool:
        """Whether others may have changed the table since this was last asked. It never waits."""


class Nftables(Protocol):
    def commit(self, table: TableId, operations: Iterable[Operation]) -> None:
        """Carry out all of the operations, in order and at one instant, or none of them."""

    def read(
        self, table: TableId, elements_of: Container[str] | None = None, *, roughly: bool = False
    ) -> Table | None:
        """One table, and no other. `elements_of` limits the sets whose elements are fetched.

        `roughly` is for a table that is being written meanwhile: some elements may be missed.
        """

    def read_expiring(self, table: TableId, name: str) -> dict[bytes, Expiring]:
        """A dynamic set's elements. While rules add and remove some, it may miss others."""

    def watch(self, table: TableId) -> TableWatch:
        """Notice the changes to a table that don't come through this object's `commit`."""
