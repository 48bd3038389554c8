"""A difference as text that folds like changes together, and as JSON that lists each."""

import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from proxy.net import family_of, format_host_port
from simulator.diff.changes import Change, Difference
from simulator.inputs.wording import printable, some_of
from simulator.model.outcome import Outcome
from simulator.verify.output import counted

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_ROWS_SHOWN = 12


def as_text(difference: Difference) -> str:
    lines = []
    nodes = {case.node for case in difference.cases}
    families = _fold((case.subject, family_of(case.probe.address)) for case in difference.cases)
    groups: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in difference.changes:
        groups[change.case.target, change.summary].append(change)
    for (target, summary), changes in sorted(groups.items()):
        rows = list(_rows(changes, nodes, families))
        lines += [f"{target}: {summary}", *rows[:_ROWS_SHOWN]]
        if len(rows) > _ROWS_SHOWN:
            lines.append(f"  and {len(rows) - _ROWS_SHOWN:,} more, which --output json lists")
        lines.append("")
    if difference.nodes_on_one_side:
        lines.append(f"Not compared, being on one side: {some_of(difference.nodes_on_one_side)}")
    changed = len({change.case.probe for change in difference.changes})
    lines.append(f"{changed:,} of {counted(len(difference.cases), 'connection')} changed")
    return "\n".join(map(printable, lines))


def as_json(difference: Difference) -> str:
    document = {
        "connections": len(difference.cases),
        "nodesNotCompared": difference.nodes_on_one_side,
        "changes": [_entry(change) for change in difference.changes],
    }
    return json.dumps(document, indent=2)


def _rows(
    changes: Sequence[Change], nodes: Collection[str], families: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """Fold one column at a time, so that a row is true of every combination that it names."""
    by_family = _fold(
        ((case.subject, detail, case.source, case.node), family_of(case.probe.address))
        for case, detail in ((change.case, change.detail) for change in changes)
    )
    by_node = _fold(
        ((_labelled(subject, seen, families[subject]), detail, source), node)
        for (subject, detail, source, node), seen in by_family.items()
    )
    by_source = _fold(
        ((subject, detail, places), source) for (subject, detail, source), places in by_node.items()
    )
    by_subject = _fold(
        ((detail, places, sources), subject)
        for (subject, detail, places), sources in by_source.items()
    )
    for (detail, places, sources), subjects in by_subject.items():
        where = "" if len(places) == len(nodes) else f", on {some_of(places)}"
        row = f"  {some_of(subjects)}: from {', '.join(sources)}{where}"
        yield f"{row}: {detail}" if detail else row


def _fold(pairs: Iterable[tuple[K, V]]) -> dict[K, tuple[V, ...]]:
    values: dict[K, dict[V, None]] = defaultdict(dict)
    for key, value in pairs:
        values[key][value] = None
    return {key: tuple(each) for key, each in values.items()}


def _labelled(subject: str, changed: Sequence[str], tried: Sequence[str]) -> str:
    return subject if len(changed) == len(tried) else f"{subject} ({changed[0]})"


def _entry(change: Change) -> dict[str, object]:
    case = change.case
    return {
        "subject": case.subject,
        "target": case.target,
        "to": format_host_port(case.probe.address, case.probe.port),
        "protocol": case.probe.protocol.name,
        "from": case.source,
        "node": case.node,
        "change": change.summary,
        "before": [_outcome(outcome) for outcome in change.before],
        "after": [_outcome(outcome) for outcome in change.after],
    }


def _outcome(outcome: Outcome) -> dict[str, object]:
    names = ("verdict", "probability", "destination", "source", "masqueraded")
    return {name: getattr(outcome, name) for name in names}
