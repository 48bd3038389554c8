"""Markdown for a pull-request comment. Whatever a user wrote stands in a code span."""

import re
from collections.abc import Sequence

from simulator.check.finding import Finding
from simulator.check.report import Report
from simulator.inputs.wording import printable, some_of

# GitHub refuses a comment of over 65,536 characters.
_MOST_CHARACTERS = 50_000
_LONGEST_SPAN = 1_000


def as_markdown(report: Report) -> str:
    items = within_a_comment([_item(finding) for finding in report.findings])
    account = [f"- {literal(line)}" for line in report.account]
    blocks = [f"### {report.tool}: {report.totals}", "\n".join(items), "What was judged:"]
    return "\n\n".join(filter(None, [*blocks, "\n".join(account)]))


def literal(text: str) -> str:
    """Escapes would not do: GitHub still links addresses, @names and #numbers in escaped text."""
    text = printable(text)
    if len(text) > _LONGEST_SPAN:
        text = f"{text[:_LONGEST_SPAN]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def within_a_comment(items: Sequence[str]) -> list[str]:
    """As many list items as fit."""
    size = 0
    for count, item in enumerate(items):
        if (size := size + len(item) + 1) > _MOST_CHARACTERS:
            return [*items[:count], f"- and {len(items) - count:,} more, which JSON output lists"]
    return list(items)


def _item(finding: Finding) -> str:
    heading = f"- **{finding.severity}** ({finding.code}): {literal(finding.object)}"
    if finding.origin:
        heading += f" at {literal(finding.origin)}"
    if finding.clusters:
        heading += f" in {literal(some_of(finding.clusters))}"
    lines = [heading, f"  - {literal(finding.message)}"]
    if finding.remedy:
        lines.append(f"  - Fix: {literal(finding.remedy)}")
    return "\n".join(lines)
