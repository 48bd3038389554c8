"""Carries out operations on a draft of a table, refusing what Linux refuses."""

import errno
from collections.abc import Sequence

from msgspec.structs import replace

from fakes.faults import refusal
from fakes.nftables import checks
from proxy.kernel.nftables.api import (
    AddChain,
    AddElements,
    AddExpiring,
    AddSet,
    AddTable,
    AppendRule,
    Chain,
    DeleteChain,
    DeleteElements,
    DeleteSet,
    DeleteTable,
    Elements,
    FlushChain,
    Operation,
    Table,
    TableId,
)


class Transaction:
    def __init__(self, table_id: TableId, table: Table | None) -> None:
        self.deleted_sets: list[str] = []
        self._id = table_id
        self._draft = table and Table(
            dict(table.chains), dict(table.sets), dict(table.elements), table.is_dormant
        )
        # A set's elements are copied when first changed, so untouched sets cost nothing.
        self._copied: set[str] = set()

    def run(self, operations: Sequence[Operation]) -> Table | None:
        for operation in operations:
            self._run(operation)
        if self._draft is not None:
            checks.check_paths(self._draft)
        return self._draft

    def _run(self, operation: Operation) -> None:
        match operation:
            case AddTable():
                self._draft = self._draft or Table()
            case DeleteTable():
                self.deleted_sets += self._table.sets
                self._draft = None
            case AddChain() | FlushChain() | DeleteChain() | AppendRule():
                self._change_chain(operation)
            case AddSet():
                self._add_set(operation)
            case DeleteSet(name):
                self._delete_set(name)
            case AddElements():
                self._add_elements(operation)
            case AddExpiring(name):
                checks.set_named(self._table, name)
            case DeleteElements():
                self._delete_elements(operation)

    @property
    def _table(self) -> Table:
        if self._draft is None:
            raise refusal(errno.ENOENT, f"table {self._id.name}")
        return self._draft

    def _change_chain(self, operation: AddChain | FlushChain | DeleteChain | AppendRule) -> None:
        table = self._table
        match operation:
            case AddChain():
                self._add_chain(operation)
            case FlushChain(name):
                table.chains[name] = replace(checks.chain_named(table, name), rules=())
            case DeleteChain(name):
                checks.chain_named(table, name)
                del table.chains[name]
                checks.check_chain_unused(table, name)
            case AppendRule(name, rule):
                chain = checks.chain_named(table, name)
                checks.check_rule(table, rule)
                table.chains[name] = replace(chain, rules=(*chain.rules, rule))

    def _add_chain(self, operation: AddChain) -> None:
        name, attachment = operation.name, operation.attachment
        existing = self._table.chains.get(name)
        if existing is None:
            checks.check_attachment(name, attachment)
            self._table.chains[name] = Chain((), attachment)
        elif attachment is not None:
            old = existing.attachment
            if old is None or replace(old, policy=attachment.policy) != attachment:
                raise refusal(errno.EOPNOTSUPP, f"chain {name}")
            self._table.chains[name] = replace(existing, attachment=attachment)

    def _add_set(self, operation: AddSet) -> None:
        if self._table.sets.setdefault(operation.name, operation.spec) != operation.spec:
            raise refusal(errno.EEXIST, f"set {operation.name}")
        self._table.elements.setdefault(operation.name, {})

    def _delete_set(self, name: str) -> None:
        checks.set_named(self._table, name)
        checks.check_set_unused(self._table, name)
        del self._table.sets[name], self._table.elements[name]
        self.deleted_sets.append(name)

    def _own_elements(self, name: str) -> Elements:
        checks.set_named(self._table, name)
        if name not in self._copied:
            self._copied.add(name)
            self._table.elements[name] = dict(self._table.elements[name])
        return self._table.elements[name]

    def _add_elements(self, operation: AddElements) -> None:
        elements = self._own_elements(operation.set)
        checks.check_elements(self._table, operation.set, operation.elements)
        for key, data in operation.elements.items():
            if not checks.is_same_data(elements.setdefault(key, data), data):
                raise refusal(errno.EEXIST, f"an element of {operation.set}")
        if 0 < self._table.sets[operation.set].size < len(elements):
            raise refusal(errno.ENFILE, f"set {operation.set}")

    def _delete_elements(self, operation: DeleteElements) -> None:
        elements = self._own_elements(operation.set)
        for key in operation.keys:
            if key not in elements:
                raise refusal(errno.ENOENT, f"an element of {operation.set}")
            del elements[key]
