"""nf_tables in memory."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from fakes.faults import Faults
from fakes.nftables.transaction import Transaction
from fakes.quotes import Quotes
from proxy.kernel.nftables.api import Operation, Table, TableId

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
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._watches: list[_Watch] = []
        # A commit replaces the Table that it changes, and leaves the old one as it was.
        self.tables: dict[TableId, Table] = {}
        self.dynamic: dict[tuple[TableId, str], DynamicElements] = {}
        self.quotes: Quotes = {}
        self.generation = 0

    def commit(self, table: TableId, operations: Sequence[Operation]) -> None:
        self._faults.check("nftables commit")
        transaction = Transaction(table, self.tables.get(table))
        result = transaction.run(operations)
        for name in transaction.deleted_sets:
            self.dynamic.pop((table, name), None)
        if result is None:
            self.tables.pop(table, None)
        else:
            self.tables[table] = result
            for name, spec in result.sets.items():
                if spec.is_dynamic:
                    self.dynamic.setdefault((table, name), {})
        self.generation += 1

    def read(
        self, table: TableId, elements_of: Collection[str] | None = None, *, roughly: bool = False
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

    def watch(self, table: TableId) -> _Watch:
        self._watches.append(_Watch(table))
        return self._watches[-1]

    def commit_as_another_program(self, table: TableId, operations: Sequence[Operation]) -> None:
        self.commit(table, operations)
        for watch in self._watches:
            watch.is_touched |= watch.table == table
