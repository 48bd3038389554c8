"""Checks that a table's chains lead to one another as a kernel would have let them."""

from collections.abc import Iterable
from typing import TypeAlias

from simulator.dumps.limits import MAX_DEPTH
from simulator.dumps.lines import error_at

# By chain: each chain that it leads to, and where the rule that does so stands.
Calls: TypeAlias = dict[str, list[tuple[str, str]]]


def check_calls(calls: Calls, starts: Iterable[str] = ()) -> set[str]:
    """Raises InputError for a missing chain or a loop. Returns the chains that `starts` reach."""
    heights: dict[str, int] = {}

    def measure(name: str, depth: int) -> int:
        height = 0
        for callee, origin in calls[name]:
            if callee not in calls:
                raise error_at(origin, f"the dump is truncated: it has no chain {callee[:80]}")
            if depth + heights.get(callee, 0) >= MAX_DEPTH:
                reason = f"leads back to itself, or through more than {MAX_DEPTH} others"
                raise error_at(origin, f"chain {callee[:80]} {reason}")
            height = max(height, heights.get(callee) or measure(callee, depth + 1))
        heights[name] = height + 1
        return height + 1

    for name in starts:
        measure(name, 0)
    reached = set(heights)
    for name in calls:
        if name not in heights:
            measure(name, 0)
    return reached
