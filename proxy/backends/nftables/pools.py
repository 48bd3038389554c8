"""The maps that hold pools: from a frontend and the number of a slot, to an endpoint.

Before it takes a new rule that uses a map, the kernel checks every element of that map. The first
pool of each size needs a new rule, so each size has a map of its own, which starts empty. A resized
pool must then move whole. For a large pool that costs more than the check, so those share a map.
"""

from functools import lru_cache

from msgspec import Struct

from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import Concat, Field, Mapped, Random, concat
from proxy.net import Family
from proxy.plan.model import Target

LARGEST_MOVED = 100
_INFIX = "-pools-"


class PoolMap(Struct, frozen=True):
    name: str
    # None with affinity, where the key is the Service port's id and the value an endpoint's token.
    door: Door | None

    def spec(self, family: Family) -> SetSpec:
        daddr = Field.daddr(family)
        return SetSpec(self._key(family, 1), concat(daddr, Field.DPORT) if self.door else daddr)

    def draw(self, family: Family, size: int) -> Mapped:
        return Mapped(self._key(family, size), self.name)

    def _key(self, family: Family, size: int) -> Concat:
        slot = Random(size)
        return self.door.key(family, slot) if self.door else concat(Field.PRIORITY, slot)


@lru_cache(maxsize=4096)
def pool_map(door: Door | None, pool: Target, size: int) -> PoolMap:
    sizes = f"of-{size}" if size <= LARGEST_MOVED else f"over-{LARGEST_MOVED}"
    return PoolMap(f"{door or 'sticky'}-{pool.value}{_INFIX}{sizes}", door)


def holds_pools(set_name: str) -> bool:
    return _INFIX in set_name
