"""The elements that lead from a frontend and a slot to an endpoint."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from proxy.backends.nftables.pools import HASH_GRAINS, Pick
from proxy.backends.nftables.sets import pack_port, pack_slot
from proxy.kernel.nftables.api import Elements
from proxy.plan.model import HASHES, Endpoint, PortPlan, Run

_BLOCK, _PART, _ = (HASHES // grain for grain in HASH_GRAINS)


class PoolUse(Struct, frozen=True, gc=False):
    """One frontend's way to one of its port's pools."""

    key: bytes
    port: PortPlan
    pick: Pick


def pool_elements(uses: Iterable[PoolUse]) -> dict[str, Elements]:
    """By the name of their map."""
    maps: defaultdict[str, Elements] = defaultdict(dict)
    for use in uses:
        key, port, pick = use.key, use.port, use.pick
        pool = port.pool(pick.pool)
        if (port.cluster_spread or port.local_spread) and (spread := port.spread(pick.pool)):
            if spread.runs:
                _fill_by_hash([maps[each.name] for each in pick.maps], key, pool, spread.runs)
                continue
            pool = tuple(each for group in spread.groups for each in group.endpoints)
        slots = maps[pick.maps[0].name]
        for slot, target in enumerate(_targets(pool)):
            slots[key + pack_slot(slot)] = target
    return maps


def _fill_by_hash(
    maps: list[Elements], key: bytes, pool: tuple[Endpoint, ...], runs: tuple[Run, ...]
) -> None:
    """Lays runs out as few elements: whole blocks where it can, and finer slots where not."""
    blocks, parts, singles = maps
    start, targets = 0, dict(zip(pool, _targets(pool), strict=True))
    for run in runs:
        end, target = run.end, targets[run.endpoint]
        while start < end:
            if start % _BLOCK == 0 and start + _BLOCK <= end:
                slots, width = blocks, _BLOCK
            elif start % _PART == 0 and start + _PART <= end:
                slots, width = parts, _PART
            else:
                slots, width = singles, 1
            slots[key + pack_slot(start // width)] = target
            start += width


def _targets(pool: tuple[Endpoint, ...]) -> list[bytes]:
    return [each.address + pack_port(each.port) if each.port else each.address for each in pool]
