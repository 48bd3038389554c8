"""The map as one HTML page that fetches nothing.

The picture is a grid, which stays legible where a graph's edges would cover one another. It is all
there without the script, which adds the filters and the details of a cell.
"""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import groupby

from simulator.inputs.wording import printable
from simulator.reach.chart import OUTSIDE, Chart, Row
from simulator.reach.legs import NO_ENDPOINTS
from simulator.reach.surveyor import NOT_EXPOSED, Access, Reach
from simulator.reach.targets import Target

_LEGEND = {
    "w": "wholly",
    "p": "partly",
    "n": "not at all",
    "e": "no endpoints",
    "x": "not exposed",
    "n q": "in doubt",
}
_STYLES = {Reach.WHOLLY: "w", Reach.PARTLY: "p", Reach.NOT_AT_ALL: "n"}
_STYLES_BY_REASON: dict[tuple[str, ...], str] = {(NO_ENDPOINTS,): "e", (NOT_EXPOSED,): "x"}


def as_html(chart: Chart, assumptions: Sequence[str]) -> str:
    """In ASCII, so that no shell's redirection can spoil it."""
    style, script = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    numbers: dict[Access, int] = {}
    grid = _grid(chart, numbers)
    details = json.dumps([_detail(each) for each in numbers]).replace("<", "\\u003c")
    legend = "".join(f'<span><i class="{css}"></i>{name}</span>' for css, name in _LEGEND.items())
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>Who can reach whom</title><style>\n{style}</style></head>\n<body>"
        f'<h1>Who can reach whom</h1><p class="faint">{_text(chart.summary)}</p>'
        f"{_section('Without those nodes', map(str, chart.consequences))}{_overview(chart)}"
        f'<h2>By workload</h2><div class="bar"><div class="legend">{legend}</div>'
        '<div id="filters" hidden><label>From <input id="from" type="search"></label> '
        '<label>To <input id="to" type="search"></label></div></div>'
        f'<div class="frame">{grid}</div><aside id="detail" aria-live="polite" hidden></aside>'
        f"{_notes(chart, numbers, assumptions)}"
        f'<script id="details" type="application/json">{details}</script>'
        f"<script>{script}</script></body></html>"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _text(text: str) -> str:
    return escape(printable(text))


def _section(title: str, sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{_text(each)}</li>" for each in sentences)
    return items and f"<h2>{title}</h2><ul>{items}</ul>"


def _notes(chart: Chart, accesses: Iterable[Access], assumptions: Sequence[str]) -> str:
    failures = [(row.client, row.failed_query) for row in chart.rows if row.failed_query]
    doubts = dict.fromkeys(caveat for each in accesses for caveat in each.caveats)
    no_dns = ("; but ".join([f"{who}: {each.reason}", *each.caveats]) for who, each in failures)
    return (
        _section("Without DNS", no_dns)
        + _section("What is in doubt", (f"{each[0].upper()}{each[1:]}." for each in doubts))
        + _section("What was assumed or left out", [*chart.omissions, *assumptions])
    )


def _detail(access: Access) -> dict[str, object]:
    share = access.percent and f" ({access.percent})"
    return {
        "reach": f"{access.reach}{share}",
        "reasons": [printable(each) for each in access.reasons],
        "caveats": [printable(each) for each in access.caveats],
    }


def _group_of(row: Row) -> str:
    return row.client.namespace or OUTSIDE


def _overview(chart: Chart) -> str:
    """For each pair of namespaces, how many of its cells have anything getting through."""
    columns = list(dict.fromkeys(each.namespace for each in chart.targets))
    if len(columns) < 2:
        return ""
    lines = []
    for name, rows in groupby(chart.rows, _group_of):
        cells = Counter(
            (target.namespace, access.share > 0)
            for row in rows
            for target, access in zip(chart.targets, row.accesses, strict=True)
        )
        counts = "".join(_count(cells[each, True], cells[each, False]) for each in columns)
        lines.append(f'<tr><th scope="row">{_text(name)}</th>{counts}</tr>')
    heads = "".join(f'<th scope="col">{_text(name)}</th>' for name in columns)
    return (
        '<h2>By namespace</h2><p class="faint">The pairs of a workload and a port that connect.</p>'
        f'<div class="wide"><table id="overview"><tr><td class="faint">from ↓ to →</td>{heads}</tr>'
        f"{''.join(lines)}</table></div>"
    )


def _count(connected: int, others: int) -> str:
    if not connected:
        return '<td class="faint">·</td>'
    share = connected / (connected + others)
    return f'<td style="--share:{share:.2f}">{connected} of {connected + others}</td>'


def _grid(chart: Chart, numbers: dict[Access, int]) -> str:
    groups = [list(each) for _, each in groupby(chart.targets, lambda target: target.namespace)]
    edges = [" g" * (index == 0) for group in groups for index in range(len(group))]
    spans = "".join(
        f'<th class="g" scope="colgroup" colspan="{len(group)}" title="{name}">'
        f"<div>{name}</div></th>"
        for group in groups
        for name in [_text(group[0].namespace)]
    )
    heads = "".join(map(_head, chart.targets, edges))
    bodies = "".join(
        f'<tbody><tr class="group"><th scope="rowgroup">{_text(name)}</th></tr>'
        f"{''.join(_row(row, edges, numbers) for row in rows)}</tbody>\n"
        for name, rows in groupby(chart.rows, _group_of)
    )
    return (
        f'<table id="grid" tabindex="0" class="{"roomy" if len(chart.targets) <= 40 else ""}">'
        f'<thead><tr><td></td>{spans}</tr><tr><td class="faint">from ↓ to →</td>{heads}</tr>'
        f"</thead>\n{bodies}</table>"
    )


def _head(target: Target, edge: str) -> str:
    name = _text(str(target))
    service, _, port = name.partition("/")[2].rpartition(":")
    label = f"<div><span>{service}</span>:{port}</div>"
    return f'<th scope="col" class="{edge}" title="{name}">{label}</th>'


def _row(row: Row, edges: list[str], numbers: dict[Access, int]) -> str:
    client = row.client
    name = client.key.partition("/")[2] or "any client"
    badge = f" <b>{row.dns_label}</b>" if row.failed_query else ""
    return (
        f'<tr><th scope="row" title="{_text(str(client))}"><div><span>{_text(name)}</span>{badge}'
        f"</div></th>{''.join(_cells(row, edges, numbers))}</tr>\n"
    )


def _cells(row: Row, edges: list[str], numbers: dict[Access, int]) -> Iterator[str]:
    for access, edge in zip(row.accesses, edges, strict=True):
        style = _STYLES[access.reach]
        if access.reach is Reach.NOT_AT_ALL:
            style = _STYLES_BY_REASON.get(access.reasons, style)
        number = numbers.setdefault(access, len(numbers))
        yield f'<td class="{style}{" q" * bool(access.caveats)}{edge}" data-n="{number}"></td>'
