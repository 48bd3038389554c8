"""Shares a pool's connections out as a Service's `split` and `balance` annotations ask."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from math import gcd

from proxy.plan.annotations import Extras
from proxy.plan.hashing import share_out
from proxy.plan.model import HASHES, Endpoint, Group, Run, Spread

Pool = tuple[Endpoint, ...]


def spread(
    pool: Pool, pod_names: Mapping[Endpoint, str], extras: Extras
) -> tuple[Pool, Spread | None]:
    """The endpoints that get any connections, group by group, and how if not evenly by chance."""
    groups = _groups(pool, pod_names, extras.split)
    used = tuple(each for group in groups for each in group.endpoints)
    if extras.balance and len(used) > 1:
        return used, Spread(groups, _runs(groups))
    return used, Spread(groups) if len(groups) > 1 else None


def _groups(
    pool: Pool, pod_names: Mapping[Endpoint, str], split: tuple[tuple[str, int], ...]
) -> tuple[Group, ...]:
    members: dict[str, list[Endpoint]] = {pattern: [] for pattern, _ in split}
    for each in pool:
        if pattern := next((p for p in members if fnmatchcase(pod_names[each], p)), None):
            members[pattern].append(each)
    live = [(share, members[pattern]) for pattern, share in split if share and members[pattern]]
    divisor = gcd(*[share for share, _ in live])
    return tuple(Group(share // divisor, tuple(held)) for share, held in live) or (Group(1, pool),)


def _runs(groups: tuple[Group, ...]) -> tuple[Run, ...]:
    """Groups lie end to end, so that a canary whose share grows keeps its clients."""
    totals = list(accumulate((group.weight for group in groups), initial=0))
    bounds = pairwise(HASHES * each // totals[-1] for each in totals)
    return tuple(
        run
        for group, (start, end) in zip(groups, bounds, strict=True)
        for run in share_out(range(start, end), group.endpoints)
    )
