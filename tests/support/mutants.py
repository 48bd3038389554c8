"""Small faults to put into a fake kernel's rules, one at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from proxy.kernel.iptables import rules as ipt
from proxy.kernel.iptables.writer import format_rule as format_iptables_rule
from proxy.kernel.ipvs.api import Change, Verb
from proxy.kernel.nftables import rules as nft
from proxy.kernel.nftables.text import format_element
from proxy.kernel.nftables.text import format_rule as format_nftables_rule


class Mutant(NamedTuple):
    kind: str
    place: str
    # Alters the kernel that the mutant was listed from.
    apply: Callable[[], object]

    def __str__(self):
        return f"{self.kind}: {self.place}"


def mutants_of(kernel, endpoints):
    """`endpoints` are the addresses that a swap may exchange. The order is always the same."""
    other = dict(zip(endpoints, [*endpoints[1:], endpoints[0]], strict=True))
    for table_id, table in kernel.nftables.tables.items():
        yield from _nftables_chains(table, table_id.family)
        yield from _nftables_elements(table, other)
    for (_, name), table in kernel.iptables.tables.items():
        yield from _iptables(table, name, other)
    yield from _ipsets(kernel.ipsets)
    yield from _ipvs(kernel.ipvs, other)


def _with(rules, index, *replacements):
    return (*rules[:index], *replacements, *rules[index + 1 :])


def _nftables_chains(table, family):
    for name, chain in table.chains.items():
        put = partial(partial, table.chains.__setitem__, name)
        for index, rule in enumerate(chain.rules):
            place = f"{name}: {format_nftables_rule(rule, family)}"
            yield Mutant("drop a rule", place, put(replace(chain, rules=_with(chain.rules, index))))
            kept = tuple(each for each in rule.statements if not _asks_for_masquerade(each))
            if kept != rule.statements:
                rules = _with(chain.rules, index, replace(rule, statements=kept))
                yield Mutant("lose a masquerade", place, put(replace(chain, rules=rules)))
        if attachment := chain.attachment:
            # To the other side of everything else on the hook.
            priority = 150 if attachment.priority < 0 else -150
            moved = replace(chain, attachment=replace(attachment, priority=priority))
            yield Mutant("move a hook priority", f"{name} to {priority}", put(moved))


def _asks_for_masquerade(statement):
    if isinstance(statement, nft.Assign):
        # Setting a bit clears it first, whereas flipping it doesn't.
        return statement.field is nft.Field.MARK and set(statement.value.mask) != {0xFF}
    return isinstance(statement, nft.Masquerade)


def _nftables_elements(table, other):
    size = len(next(iter(other)))
    for name, elements in table.elements.items():
        for key, data in list(elements.items()):
            place = f"{name}: {format_element(table.sets[name], key, data)}"
            yield Mutant("drop an element", place, partial(elements.pop, key))
            if isinstance(data, bytes) and data[:size] in other:
                swap = partial(elements.__setitem__, key, other[data[:size]] + data[size:])
                yield Mutant("swap an endpoint", place, swap)


def _iptables(table, table_name, other):
    for name, rules in table.chains.items():
        put = partial(partial, table.chains.__setitem__, name)
        for index, rule in enumerate(rules):
            place = f"{table_name} {name}: {format_iptables_rule(rule)}"
            target = rule.target
            masquerades = isinstance(target, ipt.Masquerade) or rule.next_chain == "KUBE-MARK-MASQ"
            kind = "lose a masquerade" if masquerades else "drop a rule"
            yield Mutant(kind, place, put(_with(rules, index)))
            if isinstance(target, ipt.Dnat) and target.address in other:
                swapped = replace(rule, target=replace(target, address=other[target.address]))
                yield Mutant("swap an endpoint", place, put(_with(rules, index, swapped)))


def _ipsets(ipsets):
    for name in ipsets.names():
        for entry in ipsets.entries(name):
            remove = partial(ipsets.remove, name, [entry])
            yield Mutant("drop an element", f"{name}: {entry}", remove)


def _ipvs(ipvs, other):
    for virtual in ipvs.virtual_servers():
        yield Mutant(
            "drop a rule", str(virtual), partial(ipvs.apply, [Change(Verb.DELETE, virtual)])
        )
        for real in ipvs.real_servers(virtual.listener):
            delete = Change(Verb.DELETE, real)
            yield Mutant("drop an element", str(real), partial(ipvs.apply, [delete]))
            swapped = replace(real, address=other[real.address])
            is_there = swapped in ipvs.real_servers(virtual.listener)
            changes = [delete, Change(Verb.EDIT if is_there else Verb.ADD, swapped)]
            yield Mutant("swap an endpoint", str(real), partial(ipvs.apply, changes))
