"""The running kernel's iptables, through iptables-save and iptables-restore."""

import errno
import logging
from collections.abc import Hashable, Sequence
from functools import cached_property

from proxy.kernel.iptables import counters, nft
from proxy.kernel.iptables.api import (
    BUILT_IN_CHAINS,
    UNREADABLE,
    DeleteChain,
    Operation,
    Rules,
    SetChain,
    Table,
)
from proxy.kernel.iptables.detection import choose_variant
from proxy.kernel.iptables.legacy import built_in_chain_sizes
from proxy.kernel.iptables.parser import parse_save
from proxy.kernel.iptables.programs import Programs, Variant, installed_programs
from proxy.kernel.iptables.writer import format_operations
from proxy.net import Family

_log = logging.getLogger(__name__)

_WAIT_FOR_LOCK = ("--wait", "5")
# In steps through a linked list: about 30 ms, and what it costs to list one chain.
_NEGLIGIBLE_STEPS = 2_000_000
_STEPS_TO_LIST_CHAIN = 8000


class LinuxIptables:
    add_counter = staticmethod(counters.add_counter)
    read_counter = staticmethod(counters.read_counter)
    delete_counter = staticmethod(counters.delete_counter)

    def __init__(self, variant: Variant | None = None) -> None:
        """Without a variant, the host's is found on first use."""
        self._wanted = variant

    @property
    def variant(self) -> Variant:
        return self._programs.variant

    def check(self, family: Family, table: str) -> None:
        self._programs.run(family, "", *_WAIT_FOR_LOCK, "-t", table, "-S", "OUTPUT")

    def commit(self, family: Family, table: str, operations: Sequence[Operation]) -> None:
        if not operations:
            return
        try:
            lines = format_operations(table, operations)
        except ValueError as error:
            raise OSError(errno.EINVAL, str(error)) from None
        if self.variant is Variant.NFT and _gains_by_listing(family, table, operations, len(lines)):
            lines.insert(0, "-S")
        script = "\n".join([f"*{table}", *lines, "COMMIT\n"])
        self._programs.run(family, "-restore", *_WAIT_FOR_LOCK, "--noflush", script=script)

    def read(self, family: Family, table: str) -> Table:
        if not self._programs.has_table(family, table):
            return Table.empty(table)
        text = self._programs.run(family, "-save", "-t", table)
        if f"# Table `{table}' is incompatible" in text:
            return self._read_around_native_rules(family, table)
        return _parse(table, text)

    def read_chain(self, family: Family, table: str, chain: str) -> Rules | None:
        if not self._programs.has_table(family, table):
            return Table.empty(table).chains.get(chain)
        try:
            return self._list(family, table, chain).chains[chain]
        except OSError as error:
            # Version 1.8.9 calls a missing chain incompatible.
            if "No chain" in str(error) or "is incompatible" in str(error):
                return None
            raise

    def stamp(self, family: Family, table: str) -> Hashable:
        if self.variant is Variant.NFT:
            return nft.generation()
        return self._programs.has_table(family, table) and built_in_chain_sizes(family, table)

    def variants(self) -> list["LinuxIptables"]:
        return [LinuxIptables(each.variant) for each in installed_programs()]

    def other_variants(self) -> list["LinuxIptables"]:
        return [each for each in self.variants() if each.variant is not self.variant]

    def _list(self, family: Family, table: str, chain: str) -> Table:
        text = self._programs.run(family, "", *_WAIT_FOR_LOCK, "-t", table, "-S", chain)
        heading, _, rules = text.partition("\n")
        policy = heading.split()[-1] if heading.startswith("-P") else "-"
        return _parse(table, f"*{table}\n:{chain} {policy}\n{rules}COMMIT")

    def _read_around_native_rules(self, family: Family, name: str) -> Table:
        """One rule that `nft` wrote makes iptables-save refuse the table, but not each chain."""
        table = Table(dict.fromkeys(nft.chain_names(family, name), UNREADABLE), {})
        for chain in BUILT_IN_CHAINS[name]:
            listed = self._list(family, name, chain)
            table.chains[chain] = listed.chains[chain]
            table.policies[chain] = listed.policies[chain]
        return table

    @cached_property
    def _programs(self) -> Programs:
        installed = [each for each in installed_programs() if self._wanted in (None, each.variant)]
        if not installed:
            raise FileNotFoundError(errno.ENOENT, "iptables is not installed")
        programs, reason = choose_variant(installed)
        if self._wanted is None:
            _log.info("Using iptables", extra={"variant": programs.variant, "reason": reason})
        return programs


def _parse(table: str, text: str) -> Table:
    try:
        return parse_save(text).tables.get(table) or Table.empty(table)
    except ValueError as error:
        raise OSError(errno.EPROTO, f"iptables' listing of table {table}: {error}") from None


def _gains_by_listing(
    family: Family, table: str, operations: Sequence[Operation], lines: int
) -> bool:
    """Whether a transaction runs faster if it starts by listing the table.

    iptables-nft-restore keeps the chains that it must fetch in a linked list, which it searches
    for every line. A listing makes it fetch them all instead, but also believe in built-in chains
    that the kernel doesn't have yet.
    """
    steps = lines * len(operations)
    return (
        steps > _NEGLIGIBLE_STEPS
        and all(
            isinstance(each, SetChain | DeleteChain) and each.name not in BUILT_IN_CHAINS[table]
            for each in operations
        )
        and steps > _STEPS_TO_LIST_CHAIN * len(nft.chain_names(family, table))
    )
