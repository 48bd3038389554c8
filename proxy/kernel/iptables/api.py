"""Tables of chains, and the transactions that change them."""

from collections.abc import Hashable, Sequence
from typing import Protocol, TypeAlias

from msgspec import Struct

from proxy.kernel.iptables.rules import OpaqueMatch, Rule, Verdict
from proxy.net import Family

NAT = "nat"
FILTER = "filter"
MANGLE = "mangle"

BUILT_IN_CHAINS = {
    "raw": ("PREROUTING", "OUTPUT"),
    MANGLE: ("PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"),
    NAT: ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"),
    FILTER: ("INPUT", "FORWARD", "OUTPUT"),
    "security": ("INPUT", "FORWARD", "OUTPUT"),
}
MAX_CHAIN_NAME = 28

Rules: TypeAlias = tuple[Rule, ...]
# Stands for the rules of a chain that is known only by its name.
UNREADABLE: Rules = (Rule((OpaqueMatch(("unreadable",)),)),)


class Table(Struct):
    # The built-in chains are always among them.
    chains: dict[str, Rules]
    # Of the built-in chains.
    policies: dict[str, Verdict]

    @classmethod
    def empty(cls, name: str) -> "Table":
        built_in = BUILT_IN_CHAINS[name]
        return cls(dict.fromkeys(built_in, ()), dict.fromkeys(built_in, Verdict.ACCEPT))


class SetChain(Struct, frozen=True, gc=False):
    """Give a chain these rules and no others, creating it if need be."""

    name: str
    rules: Rules = ()


class DeleteChain(Struct, frozen=True):
    """Delete a chain with its rules, if it is there. Nothing that stays may lead to it."""

    name: str


class PrependRule(Struct, frozen=True):
    chain: str
    rule: Rule


class DeleteRule(Struct, frozen=True):
    """Delete the first rule that is equal to this one. There must be one."""

    chain: str
    rule: Rule


class SetPolicy(Struct, frozen=True):
    chain: str
    policy: Verdict


Operation: TypeAlias = SetChain | DeleteChain | PrependRule | DeleteRule | SetPolicy


class Iptables(Protocol):
    """Calls raise FileNotFoundError without the programs, and PermissionError without the right."""

    def check(self, family: Family, table: str) -> None:
        """Raise what a commit would if the table can't be used: EOPNOTSUPP if there is none."""

    def commit(self, family: Family, table: str, operations: Sequence[Operation]) -> None:
        """Carry out all of the operations at one instant, or none of them.

        Chains are created and emptied first and deleted last, so a rule may lead to a chain that
        a later operation sets. At most one operation may set or delete any one chain.
        """

    def read(self, family: Family, table: str) -> Table:
        """A whole table. One that was never written is empty."""

    def read_chain(self, family: Family, table: str, chain: str) -> Rules | None:
        """One chain, or None if there is no such chain."""

    def stamp(self, family: Family, table: str) -> Hashable:
        """A cheap value that changes when a built-in chain grows or shrinks, and maybe oftener."""

    def add_counter(self, name: str) -> None:
        """Create an nfacct counter, unless it is there."""

    def read_counter(self, name: str) -> int:
        """The packets that a counter has seen."""

    def delete_counter(self, name: str) -> None:
        """Delete a counter, which must exist and be in no rule."""

    def variants(self) -> Sequence["Iptables"]:
        """Linux has two separate sets of tables, legacy and nft: each that is installed."""

    def other_variants(self) -> Sequence["Iptables"]:
        """Those of `variants` that this object doesn't write to."""
