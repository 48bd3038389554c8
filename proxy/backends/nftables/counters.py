"""Counts connections in sets that the rules fill, with one element for each frontend in use.

No sync writes to those sets, so the counts outlast changes, repairs and restarts.
"""

from contextlib import suppress

from proxy.backends.api import Counts
from proxy.backends.nftables.sets import TABLE_NAME, Door, read_frontend_key
from proxy.kernel.api import Kernel
from proxy.kernel.nftables.api import SetSpec, TableId
from proxy.kernel.nftables.rules import Rule, Statement, UpdateSet, rule
from proxy.net import Family
from proxy.plan.model import Outcome

_MOST_FRONTENDS = 1 << 18
# The kernel forgets a frontend that has been idle for so long, which clears out deleted ones.
_IDLE_MS = 86_400_000


def counter_specs(family: Family) -> dict[str, SetSpec]:
    return {
        _name(door, outcome): SetSpec(
            door.key(family), is_dynamic=True, size=_MOST_FRONTENDS, counts_packets=True
        )
        for door in Door
        for outcome in Outcome
    }


def counting(door: Door | None, outcome: Outcome, family: Family, *test: Statement) -> list[Rule]:
    """A rule of its own, if any, since a full set ends the rule."""
    if door is None:
        return []
    return [rule(*test, UpdateSet(_name(door, outcome), door.key(family), timeout_ms=_IDLE_MS))]


def read_counts(kernel: Kernel, family: Family) -> Counts:
    table, counts = TableId(family, TABLE_NAME), {}
    for door in Door:
        for outcome in Outcome:
            with suppress(FileNotFoundError):
                for key, held in kernel.nftables.read_expiring(table, _name(door, outcome)).items():
                    counts[(*read_frontend_key(key, door), outcome)] = held.packets
    return counts


def _name(door: Door, outcome: Outcome) -> str:
    return f"counted-{door.value}s-{outcome.value.replace('_', '-')}"
