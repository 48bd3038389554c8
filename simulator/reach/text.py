"""The map for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from textwrap import fill

from msgspec.structs import replace

from simulator.inputs.wording import printable
from simulator.policy.model import Direction
from simulator.reach.chart import Chart, Row
from simulator.reach.surveyor import NOT_EXPOSED, Access, Reach
from simulator.reach.targets import Target

_WIDTH = 100
_INDENT = " " * 14
# A namespace's ports are named one by one unless more than this many fare alike.
_FEW = 3
_SHUT_OUT = "no ingress rule of their NetworkPolicies allows it"


def as_text(chart: Chart) -> str:
    sizes = Counter(target.namespace for target in chart.targets)
    footnotes: dict[str, int] = {}
    lines = []
    for row in chart.rows:
        lines += [*_row(row, chart.targets, sizes, footnotes), ""]
    lines += [_wrapped(f"[{number}] ", text) for text, number in footnotes.items()]
    closing = *chart.omissions, *map(str, chart.consequences), chart.summary
    lines += [_wrapped("", sentence) for sentence in closing]
    return "\n".join(lines)


def _row(
    row: Row, targets: list[Target], sizes: Counter[str], footnotes: dict[str, int]
) -> Iterator[str]:
    yield printable(str(row.client))
    if query := row.failed_query:
        yield _wrapped(f"  {row.dns_label:<12}", query.reason + _marks(query.caveats, footnotes))
    counts = Counter(map(_plain, set(row.accesses)))
    groups: dict[Access, list[Target]] = defaultdict(list)
    for target, access in zip(targets, row.accesses, strict=True):
        groups[_plain(access) if counts[_plain(access)] > 1 else access].append(target)
    for access in sorted(groups, key=lambda access: -access.share):
        names = _names(groups[access], sizes)
        if access.reasons == (NOT_EXPOSED,) and len(groups) > 1:
            names = "the rest"
        yield _wrapped(f"  {access.reach:<12}", names + _marks(access.caveats, footnotes))
        if access.reasons:
            share = access.percent and f"{access.percent} gets through; "
            yield _wrapped(_INDENT, f"({share}{'; '.join(access.reasons)})")


def _plain(access: Access) -> Access:
    """Each Service has policies of its own, and naming them all would give each its own lines."""
    is_shut_out = access.reach is Reach.NOT_AT_ALL and all(
        reason.startswith(f"no {Direction.INGRESS} rule") for reason in access.reasons
    )
    return replace(access, reasons=(_SHUT_OUT,)) if is_shut_out else access


def _names(targets: list[Target], sizes: Counter[str]) -> str:
    counts = Counter(target.namespace for target in targets)
    whole = {name for name, count in counts.items() if count == sizes[name] > _FEW}
    names = (f"{each.namespace}/*" if each.namespace in whole else str(each) for each in targets)
    return ", ".join(dict.fromkeys(names))


def _marks(caveats: Sequence[str], footnotes: dict[str, int]) -> str:
    return "".join(f" [{footnotes.setdefault(each, len(footnotes) + 1)}]" for each in caveats)


def _wrapped(label: str, text: str) -> str:
    line = label + printable(text)
    if len(line) <= _WIDTH:
        return line
    indent = " " * len(label)
    return fill(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
