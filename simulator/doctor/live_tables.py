"""Reads the proxy's nftables over netlink.

nft starts again at every commit, so it never ends where a listing outlasts the time between syncs.
"""

import time
from typing import NamedTuple

from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.iptables.nft import generation
from proxy.kernel.nftables.api import Chain, SetSpec, Table, TableId
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.kernel.nftables.rules import InSet, Opaque, Verdict
from proxy.net import Family

# No further try starts after so long.
_PATIENCE_SECONDS = 1


class LiveTables(NamedTuple):
    tables: dict[TableId, Table]
    # Whether a commit came in between, so that what it changed may be half old and half new.
    is_rough: bool = False


def read_live_tables(nftables: LinuxNftables) -> LiveTables:
    """A table that holds what only nft can explain is left out."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        before = generation()
        ids = (TableId(family, TABLE_NAME) for family in Family)
        tables = {each: table for each in ids if (table := nftables.read_anyones(each))}
        is_rough = generation() != before
        if not is_rough or time.monotonic() > deadline:
            break
    kept = {each: table for each, table in tables.items() if _is_understood(table)}
    for table in kept.values() if is_rough else ():
        _add_what_was_lost(table)
    return LiveTables(kept, is_rough and bool(kept))


def _is_understood(table: Table) -> bool:
    rules = (rule for chain in table.chains.values() for rule in chain.rules)
    has_opaque = any(isinstance(each, Opaque) for rule in rules for each in rule.statements)
    return not has_opaque and all(spec.key for spec in table.sets.values())


def _add_what_was_lost(table: Table) -> None:
    """Chains and sets that were deleted between one part of the reading and the next."""
    parts = [each for c in table.chains.values() for rule in c.rules for each in rule.statements]
    for each in (*parts, *(data for held in table.elements.values() for data in held.values())):
        if isinstance(each, Verdict) and each.chain:
            table.chains.setdefault(each.chain, Chain())
        elif isinstance(each, InSet) and each.set not in table.sets:
            table.sets[each.set], table.elements[each.set] = SetSpec(each.key), {}
