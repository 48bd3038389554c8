"""From a frontend to an endpoint, through chains and maps that all frontends of a shape share.

A frontend's element leads to a Sorter, which sorts packets by source. That leads to a Pick, which
draws a slot and looks up the endpoint in a PoolMap.

Before it takes a new rule that uses a map, the kernel checks every element of that map. The first
pool of each size needs a new rule, so each size has a map of its own, which starts empty. A resized
pool must then move whole. For a large pool that costs more than the check, so those share a map.
"""

from functools import lru_cache

from proxy.backends.nftables.sets import POOLS, Door
from proxy.backends.nftables.shapes import ChainShape, SetShape, Shape
from proxy.backends.nftables.sources import describe, sorting_rules
from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import DROP, Dnat, Field, Mapped, Random, Rule, concat, rule
from proxy.net import Family
from proxy.plan.model import Case, NodePlan, Routes, Target

LARGEST_MOVED = 100
_MAP_PREFIXES = tuple(f"{door}-{pool}-pools-" for door in Door for pool in POOLS)
# Reached only by a packet that straddles a commit. Its sender tries again, whereas a packet that
# went on untranslated would be refused.
_LOST_RACE = rule(DROP, comment="the pool changed under this packet")


class PoolMap(SetShape, frozen=True):
    """From a frontend and the number of a slot, to an endpoint."""

    door: Door

    def spec(self, family: Family) -> SetSpec:
        return SetSpec(self.door.key(family, Random(1)), concat(Field.daddr(family), Field.DPORT))


class Pick(ChainShape, frozen=True):
    pool: Target
    size: int
    map: PoolMap

    def needs(self) -> tuple[Shape, ...]:
        return (self.map,)

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        slot = self.map.door.key(node.family, Random(self.size))
        return rule(Dnat(Mapped(slot, self.map.name))), _LOST_RACE


class Sorter(ChainShape, frozen=True, cache_hash=True):
    cases: tuple[Case, ...]
    # One for each pool that some source is sent to.
    picks: tuple[Pick, ...]

    def needs(self) -> tuple[Shape, ...]:
        return self.picks

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        chains = {pick.pool: pick.name for pick in self.picks}
        return sorting_rules(self.cases, node, chains.__getitem__)


@lru_cache(maxsize=4096)
def sorter(door: Door, routes: Routes, cluster_size: int, local_size: int) -> Sorter:
    cases, sizes = routes.cases(), dict(zip(POOLS, (cluster_size, local_size), strict=True))
    picks = [_pick(door, pool, sizes[pool]) for pool in POOLS if routes.leads_to(pool)]
    name = describe(cases, lambda pool: f"{pool.value}{sizes[pool]}")
    return Sorter(f"{door.value}-{name}", cases, tuple(picks))


def holds_pools(set_name: str) -> bool:
    return set_name.startswith(_MAP_PREFIXES)


def _pick(door: Door, pool: Target, size: int) -> Pick:
    sizes = f"of-{size}" if size <= LARGEST_MOVED else f"over-{LARGEST_MOVED}"
    pools = PoolMap(f"{door.value}-{pool.value}-pools-{sizes}", door)
    return Pick(f"pick-{door.value}-{pool.value}-{size}", pool, size, pools)
