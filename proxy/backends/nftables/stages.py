"""The states that a change takes the table through, so that it loses no packet.

A commit is atomic, but a packet's way through the rules is not. One that began just before a commit
finds that commit's new chains empty, and one that was sent to a pool just before finds it gone.
Nothing waits for such a packet: it has the time between two commits, and seldom needs more.
"""

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import holds_pools
from proxy.kernel.nftables.api import Table

# Besides the pools, what a packet must still find once it has been dispatched.
_LOOKED_UP_LATER = {sets.STICKY_TARGETS, sets.STICKY_IDS, *(door.sticky_ids for door in sets.Door)}


def stages(before: Table, after: Table) -> list[Table]:
    """From `before` to `after`. Only the middle step changes where a new connection goes."""
    if not any(before.elements.get(door.dispatch) for door in sets.Door):
        return [before, after]  # These Services had no traffic to lose.
    maps = before.sets | after.sets
    prepared = Table(after.chains | before.chains, maps, before.elements)
    lingering = {
        name: elements | after.elements.get(name, {})
        for name, elements in before.elements.items()
        if holds_pools(name) or name in _LOOKED_UP_LATER
    }
    switched = Table(before.chains | after.chains, maps, after.elements | lingering)
    return [before, prepared, switched, after]
