"""nf_tables in memory."""

import errno
import math
from collections.abc import Container, Iterable, Sequence
from typing import TypeAlias

from fakes.clock import FakeClock
from fakes.faults import Faults, refusal
from fakes.nftables.transaction import Transaction
from fakes.quotes import Quotes
from proxy.kernel.nftables.api import AddExpiring, Expiring, Operation, Table, TableId

# What rules have put in a dynamic set: for each key, its data and when it expires.
DynamicElements: TypeAlias = dict[bytes, tuple[bytes | None, float]]


class _Watch:
    def __init__(self, table: TableId) -> None:
        self.table = table
        self.is_touched = False

    def was_touched(self) -> bool:
        was_touched, self.is_touched = self.is_touched, False
        return was_touched


class FakeNftables:
    def __init__(self, faults: Faults, clock: FakeClock | None = None) -> None:
        self._faults = faults
        self._clock = clock or FakeClock()
        self._watches: list[_Watch] = []
        # A commit replaces the Table that it changes, and leaves the old one as it was.
        self.tables: dict[TableId, Table] = {}
        self.dynamic: dict[tuple[TableId, str], DynamicElements] = {}
        # For each key of a dynamic set, how many packets have put it there.
        self.packets: dict[tuple[TableId, str], dict[bytes, int]] = {}
        self.quotes: Quotes = {}
        self.generation = 0

    def commit(self, table: TableId, operations: Iterable[Operation]) -> None:
        operations = list(operations)
        self._faults.check("nftables commit")
        transaction = Transaction(table, self.tables.get(table))
        result = transaction.run(operations)
        for name in transaction.deleted_sets:
            self.dynamic.pop((table, name), None)
            self.packets.pop((table, name), None)
        if result is None:
            self.tables.pop(table, None)
        else:
            self.tables[table] = result
            for name, spec in result.sets.items():
                if spec.is_dynamic:
                    self.dynamic.setdefault((table, name), {})
            for each in operations:
                if isinstance(each, AddExpiring):
                    self._add_expiring(table, each)
        self.generation += 1

    def read(
        self, table: TableId, elements_of: Container[str] | None = None, *, roughly: bool = False
    ) -> Table | None:
        self._faults.check("nftables read")
        found = self.tables.get(table)
        if found is None:
            return None
        elements = {
            name: dict(held) if elements_of is None or name in elements_of else {}
            for name, held in found.elements.items()
        }
        return Table(dict(found.chains), dict(found.sets), elements, found.is_dormant)

    def read_expiring(self, table: TableId, name: str) -> dict[bytes, Expiring]:
        self._faults.check("nftables read")
        if (table, name) not in self.dynamic:
            raise refusal(errno.ENOENT, f"set {name}")
        packets = self.packets.get((table, name), {})
        return {
            key: Expiring(data, round((end - self._clock.now) * 1000), packets.get(key, 0))
            for key, (data, end) in self.dynamic[table, name].items()
            if self._clock.now < end < math.inf
        }

    def watch(self, table: TableId) -> _Watch:
        self._watches.append(_Watch(table))
        return self._watches[-1]

    def commit_as_another_program(self, table: TableId, operations: Sequence[Operation]) -> None:
        self.commit(table, operations)
        for watch in self._watches:
            watch.is_touched |= watch.table == table

    def _add_expiring(self, table: TableId, added: AddExpiring) -> None:
        for key, ms_left in added.ms_left.items():
            end = self._clock.now + min(ms_left, added.timeout_ms) / 1000
            self.dynamic[table, added.set][key] = None, end
