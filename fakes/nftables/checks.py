"""What Linux checks before it accepts a chain, a rule, an element or a whole table."""

import errno
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import astuple

from fakes.faults import refusal
from proxy.kernel.nftables.api import (
    Attachment,
    Chain,
    ElementData,
    ElementKey,
    Hook,
    SetSpec,
    Span,
    Table,
)
from proxy.kernel.nftables.rules import (
    DeleteFromSet,
    Dnat,
    InSet,
    Mapped,
    Masquerade,
    Operand,
    Random,
    Reject,
    Rule,
    UpdateSet,
    Verdict,
    VerdictMap,
    padded,
    parts_of,
    size_of,
)

_MAX_JUMP_DEPTH = 16
_CONNTRACK_PRIORITY = -200


def chain_named(table: Table, name: str) -> Chain:
    if name not in table.chains:
        raise refusal(errno.ENOENT, f"chain {name}")
    return table.chains[name]


def set_named(table: Table, name: str) -> SetSpec:
    if name not in table.sets:
        raise refusal(errno.ENOENT, f"set {name}")
    return table.sets[name]


def check_attachment(name: str, attachment: Attachment | None) -> None:
    if attachment is None or attachment.type != "nat":
        return
    if attachment.hook is Hook.FORWARD or attachment.priority <= _CONNTRACK_PRIORITY:
        raise refusal(errno.EOPNOTSUPP, f"chain {name}")


def check_rule(table: Table, rule: Rule) -> None:
    for part in _parts(rule.statements):
        if isinstance(part, Verdict):
            _check_verdict(table, part)
        elif isinstance(part, Random) and not part.modulus:
            raise refusal(errno.ERANGE, "numgen")
        elif name := _set_used_by(part):
            spec = set_named(table, name)
            is_wrong_kind = isinstance(part, Mapped | VerdictMap) and (
                not spec.is_map or spec.holds_verdicts != isinstance(part, VerdictMap)
            )
            if is_wrong_kind:
                raise refusal(errno.EINVAL, f"set {name}")


def check_chain_unused(table: Table, name: str) -> None:
    verdicts = [s for chain in table.chains.values() for r in chain.rules for s in r.statements]
    maps = [each for each, spec in table.sets.items() if spec.holds_verdicts]
    held = [data for each in maps for data in table.elements[each].values()]
    if name in _targets([*verdicts, *held]):
        raise refusal(errno.EBUSY, f"chain {name}")


def check_set_unused(table: Table, name: str) -> None:
    for chain in table.chains.values():
        if any(_set_used_by(part) == name for part in _parts(chain.rules)):
            raise refusal(errno.EBUSY, f"set {name}")


def check_elements(table: Table, name: str, added: Mapping[ElementKey, ElementData]) -> None:
    spec = table.sets[name]
    if spec.key is None:
        return
    key_size = size_of(spec.key)
    data_size = None if spec.data is None else size_of(spec.data)
    for key, data in added.items():
        if isinstance(data, Verdict):
            _check_verdict(table, data)
        fits = (
            len(key.first if isinstance(key, Span) else key) == key_size
            and isinstance(key, Span) == spec.has_intervals
            and isinstance(data, Verdict) == spec.holds_verdicts
            and (len(data) if isinstance(data, bytes) else None) == data_size
        )
        if not fits:
            raise refusal(errno.EINVAL, f"an element of {name}")
    if spec.has_intervals:
        _check_no_overlap(name, spec.key, [*table.elements[name], *added])


def is_same_data(one: ElementData, other: ElementData) -> bool:
    if isinstance(one, Verdict) and isinstance(other, Verdict):
        return (one.kind, one.chain) == (other.kind, other.chain)
    return one == other or (isinstance(one, str | None) and isinstance(other, str | None))


def check_paths(table: Table) -> None:
    """No path from a hook loops, goes too deep, or meets a statement that the hook forbids."""
    map_targets = {
        name: _targets(table.elements[name].values())
        for name, spec in table.sets.items()
        if spec.holds_verdicts
    }
    for name, chain in table.chains.items():
        if chain.attachment is None:
            continue
        reached = {name}
        for _ in range(_MAX_JUMP_DEPTH):
            reached = {
                target
                for each in reached
                for target in _next_chains(table, each, chain.attachment, map_targets)
            }
        if reached:
            raise refusal(errno.EMLINK, f"chain {name}")


def _next_chains(
    table: Table, name: str, base: Attachment, map_targets: dict[str, set[str]]
) -> Iterator[str]:
    for rule in table.chains[name].rules:
        for statement in rule.statements:
            if not _is_allowed(statement, base):
                raise refusal(errno.EOPNOTSUPP, f"chain {name}")
            if isinstance(statement, VerdictMap):
                yield from map_targets[statement.map]
        yield from _targets(rule.statements)


def _is_allowed(statement: object, base: Attachment) -> bool:
    if isinstance(statement, Dnat):
        return base.type == "nat" and base.hook in (Hook.PREROUTING, Hook.OUTPUT)
    if isinstance(statement, Masquerade):
        return base.type == "nat" and base.hook is Hook.POSTROUTING
    return not isinstance(statement, Reject) or base.hook is not Hook.POSTROUTING


def _check_verdict(table: Table, verdict: Verdict) -> None:
    if verdict.chain and chain_named(table, verdict.chain).attachment:
        raise refusal(errno.EOPNOTSUPP, f"a jump to base chain {verdict.chain}")


def _check_no_overlap(name: str, example: Operand, keys: Iterable[ElementKey]) -> None:
    fields, offset = [], 0
    for part in parts_of(example):
        fields.append(slice(offset, offset + size_of(part)))
        offset += padded(size_of(part))
    still_open: list[Span] = []
    for span in sorted({key for key in keys if isinstance(key, Span)}):
        still_open = [
            other for other in still_open if other.last[fields[0]] >= span.first[fields[0]]
        ]
        for other in still_open:
            if all(
                span.first[f] <= other.last[f] and other.first[f] <= span.last[f] for f in fields
            ):
                raise refusal(errno.EEXIST, f"overlapping elements of {name}")
        still_open.append(span)


def _targets(values: Iterable[object]) -> set[str]:
    return {value.chain for value in values if isinstance(value, Verdict) and value.chain}


def _set_used_by(part: object) -> str | None:
    if isinstance(part, InSet | UpdateSet | DeleteFromSet):
        return part.set
    return part.map if isinstance(part, Mapped | VerdictMap) else None


def _parts(value: object) -> Iterator[object]:
    """A value, and everything nested in it."""
    yield value
    inner = astuple(value) if isinstance(value, Struct) else value
    if isinstance(inner, tuple):
        for part in inner:
            yield from _parts(part)
