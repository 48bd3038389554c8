"""From a frontend to an endpoint, through chains and maps that all frontends of a shape share.

A frontend's element or roster leads to a Sorter, which sorts packets by source. That leads to a
Pick, which draws a slot and looks up the endpoint in a PoolMap.

Before it takes a new rule that uses a map, the kernel checks every element of that map. The first
pool of each size needs a new rule, so each size has a map of its own, which starts empty. A resized
pool must then move whole. For a large pool that costs more than the check, so those share a map.
"""

from collections.abc import Sized
from functools import lru_cache
from typing import TypeAlias

from proxy.backends.nftables.sets import POOLS, Door
from proxy.backends.nftables.shapes import ChainShape, SetShape, Shape, digest
from proxy.backends.nftables.sources import describe, sorting_rules
from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import (
    DROP,
    Below,
    Dnat,
    Field,
    Hash,
    Mapped,
    Operand,
    Random,
    Rule,
    concat,
    rule,
)
from proxy.net import Family
from proxy.plan.model import HASH_BLOCKS, HASHES, Case, NodePlan, Routes, Spread, Target

LARGEST_MOVED = 100
# A client's hash is looked up coarsely first. Only a slot that is divided has finer ones.
HASH_GRAINS = (HASH_BLOCKS, 16 * HASH_BLOCKS, HASHES)
_MAP_PREFIXES = tuple(f"{door}-{pool}-pools-" for door in Door for pool in POOLS)
# Reached only by a packet that straddles a commit. Its sender tries again, whereas a packet that
# went on untranslated would be refused.
_LOST_RACE = rule(DROP, comment="the pool changed under this packet")

# How a slot is drawn: a pool's size, or each group's weight and size, or None for by hash.
Draw: TypeAlias = int | tuple[tuple[int, int], ...] | None


class PoolMap(SetShape, frozen=True):
    """From a frontend and the number of a slot, to an endpoint."""

    door: Door

    def spec(self, family: Family) -> SetSpec:
        address = Field.daddr(family)
        endpoint = address if self.door is Door.RANGE else concat(address, Field.DPORT)
        return SetSpec(self.door.key(family, Random(1)), endpoint)

    def dnat(self, family: Family, slot: Operand) -> Dnat:
        return Dnat(Mapped(self.door.key(family, slot), self.name), self.door is Door.RANGE)


class Pick(ChainShape, frozen=True):
    pool: Target
    # The weight and size of each group of slots. None at all if a hash picks the slot.
    groups: tuple[tuple[int, int], ...]
    # One, or one for each grain of hash.
    maps: tuple[PoolMap, ...]

    def needs(self) -> tuple[Shape, ...]:
        return self.maps

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        return *(self._by_chance if self.groups else self._by_hash)(node.family), _LOST_RACE

    def _by_chance(self, family: Family) -> list[Rule]:
        rules, first_slot, left = [], 0, sum(weight for weight, _ in self.groups)
        for weight, size in self.groups:
            chance = (Below(Random(left), weight),) if weight < left else ()
            rules.append(rule(*chance, self.maps[0].dnat(family, Random(size, first_slot))))
            first_slot, left = first_slot + size, left - weight
        return rules

    def _by_hash(self, family: Family) -> list[Rule]:
        grains = zip(self.maps, HASH_GRAINS, strict=True)
        return [rule(each.dnat(family, client_hash(family, grain))) for each, grain in grains]


class Sorter(ChainShape, frozen=True, cache_hash=True):
    cases: tuple[Case, ...]
    # One for each pool that some source is sent to.
    picks: tuple[Pick, ...]
    counts_at: Door | None

    def needs(self) -> tuple[Shape, ...]:
        return self.picks

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        chains = {pick.pool: pick.name for pick in self.picks}
        return sorting_rules(self.cases, node, chains.__getitem__, self.counts_at)


def client_hash(family: Family, grain: int) -> Hash:
    """Every node and every release must use this seed, or they would part a client's ways."""
    return Hash(Field.saddr(family), grain, seed=0x6B707079)


def draw_of(pool: Sized, spread: Spread | None) -> Draw:
    if spread is None:
        return len(pool)
    return None if spread.runs else tuple((g.weight, len(g.endpoints)) for g in spread.groups)


@lru_cache(maxsize=4096)
def sorter(door: Door, routes: Routes, cluster: Draw, local: Draw, counts: bool) -> Sorter:
    cases, draws = routes.cases(), dict(zip(POOLS, (cluster, local), strict=True))
    picks = [_pick(door, pool, draws[pool]) for pool in POOLS if routes.leads_to(pool)]
    name = describe(cases, lambda pool: pool.value + _label(draws[pool])) + "-counted" * counts
    return Sorter(f"{door.value}-{name}", cases, tuple(picks), door if counts else None)


def holds_pools(set_name: str) -> bool:
    return set_name.startswith(_MAP_PREFIXES)


def _pick(door: Door, pool: Target, draw: Draw) -> Pick:
    groups = ((1, draw),) if isinstance(draw, int) else draw or ()
    size = sum(size for _, size in groups)
    sizes = f"of-{size}" if size <= LARGEST_MOVED else f"over-{LARGEST_MOVED}"
    kinds = [sizes] if groups else [f"by-hash-{grain}" for grain in HASH_GRAINS]
    maps = tuple(PoolMap(f"{door.value}-{pool.value}-pools-{kind}", door) for kind in kinds)
    return Pick(f"pick-{door.value}-{pool.value}-{_label(draw).lstrip('-')}", pool, groups, maps)


def _label(draw: Draw) -> str:
    if isinstance(draw, int):
        return str(draw)
    return "-hashed" if draw is None else f"-split-{digest(repr(draw).encode())}"
