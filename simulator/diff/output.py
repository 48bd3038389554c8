"""A difference as text and Markdown, which fold like changes together, and as JSON."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple, TypeVar

from proxy.net import family_of, format_host_port
from simulator.check.outputs.markdown import literal, within_a_comment
from simulator.diff.changes import Change
from simulator.diff.difference import Difference
from simulator.diff.node_sets import NodeSets
from simulator.inputs.wording import counted, printable, some_of
from simulator.model.outcome import Outcome
from simulator.verify.cases import Case

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_ROWS_SHOWN = 12


class _Section(NamedTuple):
    heading: str
    is_regression: bool
    rows: list[str]


def as_text(difference: Difference) -> str:
    lines = []
    for heading, is_regression, rows in _sections(difference):
        lines += [f"{heading}{' [regression]' * is_regression}", *(f"  {row}" for row in rows), ""]
    return "\n".join(map(printable, [*lines, *_left_out(difference), _totals(difference)]))


def as_markdown(difference: Difference) -> str:
    items = [
        "\n  - ".join([f"- {'**Regression:** ' * is_worse}{literal(heading)}", *map(literal, rows)])
        for heading, is_worse, rows in _sections(difference)
    ]
    blocks = [f"### kube-proxy-sim diff: {_totals(difference)}", "\n".join(within_a_comment(items))]
    return "\n\n".join(filter(None, [*blocks, *map(literal, _left_out(difference))]))


def as_json(difference: Difference) -> str:
    document = {
        "connections": difference.connections,
        "inferred": difference.inferred,
        "nodesNotCompared": difference.nodes_on_one_side,
        "notRead": difference.unread,
        "changes": [
            _entry(change, case)
            for change in difference.changes
            for case in (change.case, *difference.alike(change))
        ],
        "otherChanges": [
            {"subject": each.subject, "change": each.summary, "regression": each.is_regression}
            | ({"clients": each.clients} if each.clients else {})
            for each in difference.shifts
        ],
        "regressions": difference.regressions,
        "causes": difference.causes,
    }
    return json.dumps(document, indent=2)


def _sections(difference: Difference) -> list[_Section]:
    """Regressions first."""
    groups: dict[tuple[str, str, bool], list[Change]] = defaultdict(list)
    for change in difference.changes:
        groups[change.case.target, change.summary, change.is_regression].append(change)
    untold = dict(difference.causes)

    def why(subjects: Iterable[str]) -> list[str]:
        services = (each.removeprefix("Service ").partition(":")[0] for each in subjects)
        return _first([f"why: {untold.pop(each)}" for each in services if each in untold])

    sections, nodes = [], NodeSets(difference.nodes)
    for (target, summary, is_worse), changes in sorted(groups.items()):
        rows = _first(list(_rows(changes, nodes, difference.families)))
        rows += why(each.case.subject for each in changes) if is_worse else []
        sections.append(_Section(f"{target}: {summary}", is_worse, rows))
    shifts = _fold(((each.subject, each.is_regression), each.summary) for each in difference.shifts)
    sections += [
        _Section(subject, is_worse, _first(rows) + why([subject] * is_worse))
        for (subject, is_worse), rows in shifts.items()
    ]
    return sorted(sections, key=lambda section: not section.is_regression)


def _first(rows: Sequence[str]) -> list[str]:
    rest = len(rows) - _ROWS_SHOWN
    return [*rows[:_ROWS_SHOWN], *[f"and {rest:,} more, which --output json lists"] * (rest > 0)]


def _left_out(difference: Difference) -> list[str]:
    nodes = difference.nodes_on_one_side
    lines = [f"Not compared, being on one side: {some_of(nodes)}"] if nodes else []
    if difference.inferred:
        walked = difference.connections - difference.inferred
        lines.append(
            f"{walked:,} walked, and {difference.inferred:,} inferred from a node of the same kind "
            "or from unchanged objects; --exhaustive walks them all"
        )
    return lines + _first([f"Not fully compared: {each}" for each in difference.unread])


def _totals(difference: Difference) -> str:
    totals = f"{difference.changed:,} of {counted(difference.connections, 'connection')} changed"
    if difference.shifts:
        totals += f", and {counted(len(difference.shifts), 'other thing')}"
    if difference.regressions:
        totals += f"; {counted(difference.regressions, 'regression')}"
    return totals


def _rows(
    changes: Sequence[Change], nodes: NodeSets, families: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """Fold one column at a time, so that a row is true of every combination that it names."""
    by_family: dict[tuple[str, str, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for each in changes:
        row = each.case.subject, each.detail, each.case.source
        by_family[row][family_of(each.case.probe.address)] |= nodes.of(each)
    by_node = [
        (label, detail, source, places)
        for (subject, detail, source), seen in by_family.items()
        for label, places in _labelled(subject, seen, families[subject])
        if places
    ]
    by_node.sort(key=lambda row: nodes.first_in(row[-1]))
    by_source = _fold(
        ((subject, detail, places), source) for subject, detail, source, places in by_node
    )
    by_subject = _fold(
        ((detail, places, sources), subject)
        for (subject, detail, places), sources in by_source.items()
    )
    for (detail, places, sources), subjects in by_subject.items():
        where = "" if places == nodes.everywhere else f", on {nodes.some_in(places)}"
        line = f"{some_of(subjects)}: from {', '.join(sources)}{where}"
        yield f"{line}: {detail}" if detail else line


def _fold(pairs: Iterable[tuple[K, V]]) -> dict[K, tuple[V, ...]]:
    values: dict[K, dict[V, None]] = defaultdict(dict)
    for key, value in pairs:
        values[key][value] = None
    return {key: tuple(each) for key, each in values.items()}


def _labelled(
    subject: str, changed: Mapping[str, int], tried: Sequence[str]
) -> Iterator[tuple[str, int]]:
    """The nodes on which it changed in every family, and those on which it did in only one."""
    in_all = reduce(and_, (changed.get(family, 0) for family in tried))
    yield subject, in_all
    yield from ((f"{subject} ({family})", places & ~in_all) for family, places in changed.items())


def _entry(change: Change, case: Case) -> dict[str, object]:
    return {
        "subject": case.subject,
        "target": case.target,
        "to": format_host_port(case.probe.address, case.probe.port),
        "protocol": case.probe.protocol.name,
        "from": case.source,
        "node": case.node,
        "change": change.summary,
        "regression": change.is_regression,
        "before": [_outcome(outcome) for outcome in change.before],
        "after": [_outcome(outcome) for outcome in change.after],
    } | ({} if case is change.case else {"inferredFrom": change.case.node})


def _outcome(outcome: Outcome) -> dict[str, object]:
    names = ("verdict", "probability", "destination", "source", "masqueraded")
    return {name: getattr(outcome, name) for name in names}
