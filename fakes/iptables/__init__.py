"""iptables in memory."""

import errno
from collections import Counter
from collections.abc import Iterable, Sequence

from fakes.faults import Faults, refusal
from fakes.ipset import FakeIpsets
from fakes.iptables.checks import Outline, check_rule, check_table, invalid
from fakes.quotes import Quotes
from proxy.kernel.iptables.api import (
    DeleteChain,
    DeleteRule,
    Operation,
    PrependRule,
    Rules,
    SetChain,
    SetPolicy,
    Table,
)
from proxy.kernel.iptables.rules import Count, InSet, Recent, Rule, in_listed_order
from proxy.kernel.iptables.writer import format_operations
from proxy.net import Address, Family


class FakeIptables:
    def __init__(self, faults: Faults, ipsets: FakeIpsets) -> None:
        self._faults = faults
        self._ipsets = ipsets
        # Those that were ever written, in the order of their first writes.
        self.tables: dict[tuple[Family, str], Table] = {}
        self.quotes: Quotes = {}
        # When each of the `recent` match's lists last saw each address.
        self.recent: dict[tuple[str, Address], float] = {}
        self.counters: dict[str, int] = {}
        # What iptables-restore would have been sent.
        self.lines_written = 0
        self._outlines: dict[tuple[Family, str], dict[str, Outline]] = {}
        self._references: Counter[tuple[type, str]] = Counter()
        self._generation = 0

    def check(self, family: Family, table: str) -> None:
        self._faults.check("iptables")

    def commit(self, family: Family, table: str, operations: Sequence[Operation]) -> None:
        if not operations:
            return
        self._faults.check("iptables-restore")
        try:
            lines = format_operations(table, operations)
        except ValueError as error:
            raise invalid(str(error)) from None
        old = self.tables.get((family, table)) or Table.empty(table)
        new = Table(dict(old.chains), dict(old.policies))
        touched = _carry_out(operations, new)
        added = [rule for name in touched for rule in new.chains.get(name, ())]
        removed = [rule for name in touched for rule in old.chains.get(name, ())]
        for rule in added:
            check_rule(family, table, rule)
        gained = _references(added)
        self._check_references(gained, family)
        known = self._outlines.get((family, table), {})
        outlines = {
            name: known[name] if name in known and name not in touched else Outline.of(rules)
            for name, rules in new.chains.items()
        }
        check_table(table, outlines)
        self.tables[family, table], self._outlines[family, table] = new, outlines
        gained.subtract(_references(removed))
        self._count_references(gained)
        self._generation += 1
        self.lines_written += len(lines)

    def read(self, family: Family, table: str) -> Table:
        self._faults.check("iptables-save")
        found = self.tables.get((family, table)) or Table.empty(table)
        return Table(dict(found.chains), dict(found.policies))

    def read_chain(self, family: Family, table: str, chain: str) -> Rules | None:
        return (self.tables.get((family, table)) or Table.empty(table)).chains.get(chain)

    def stamp(self, family: Family, table: str) -> int:
        return self._generation

    def add_counter(self, name: str) -> None:
        self.counters.setdefault(name, 0)

    def read_counter(self, name: str) -> int:
        if name not in self.counters:
            raise refusal(errno.ENOENT, f"counter {name}")
        return self.counters[name]

    def delete_counter(self, name: str) -> None:
        self.read_counter(name)
        if self._references[Count, name]:
            raise refusal(errno.EBUSY, f"counter {name}")
        del self.counters[name]

    def variants(self) -> list["FakeIptables"]:
        return [self]

    def other_variants(self) -> list["FakeIptables"]:
        return []

    def _check_references(self, references: Iterable[tuple[type, str]], family: Family) -> None:
        for kind, name in references:
            if kind is Count and name not in self.counters:
                raise invalid(f"no counter is named {name}")
            if kind is InSet:
                ipsets = self._ipsets
                if name not in ipsets.names() or ipsets.describe(name).family not in (None, family):
                    raise invalid(f"no {family} ipset is named {name}")

    def _count_references(self, changes: Counter[tuple[type, str]]) -> None:
        self._references.update(changes)
        for (kind, name), change in changes.items():
            if kind is InSet:
                self._ipsets.references[name] += change
        for key in [key for key in self.recent if not self._references[Recent, key[0]]]:
            del self.recent[key]


def _carry_out(operations: Sequence[Operation], table: Table) -> set[str]:
    """Returns the chains that it touched."""
    touched = set()
    for operation in sorted(operations, key=lambda each: not isinstance(each, SetChain)):
        match operation:
            case SetChain(name, rules):
                table.chains[name] = tuple(map(_as_listed, rules))
            case DeleteChain(name):
                table.chains.pop(name, None)
            case PrependRule(name, rule) if name in table.chains:
                table.chains[name] = (_as_listed(rule), *table.chains[name])
            case DeleteRule(name, rule) if _as_listed(rule) in table.chains.get(name, ()):
                rules = table.chains[name]
                index = rules.index(_as_listed(rule))
                table.chains[name] = rules[:index] + rules[index + 1 :]
            case SetPolicy(name, policy) if name in table.policies:
                table.policies[name] = policy
            case _:
                raise invalid(f"no such chain or rule: {operation}")
        touched.add(name)
    return touched


def _as_listed(rule: Rule) -> Rule:
    return Rule(in_listed_order(*rule.matches), rule.target)


def _references(rules: Iterable[Rule]) -> Counter[tuple[type, str]]:
    matches = (match for rule in rules for match in rule.matches)
    return Counter((type(m), m.name) for m in matches if isinstance(m, InSet | Recent | Count))
