"""The states that a change takes the table through, so that it loses no packet.

A commit is atomic, but a packet's way through the rules is not. One that began just before a commit
finds that commit's new chains empty, and one that was sent to a pool just before finds it gone.
"""

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import holds_pools
from proxy.kernel.nftables.api import Table


def stages(before: Table, after: Table) -> list[Table]:
    """From `before` to `after`. New connections can tell only one of the steps between them."""
    if not any(before.elements.get(door.dispatch) for door in sets.Door):
        return [before, after]
    maps = before.sets | after.sets
    prepared = Table(after.chains | before.chains, maps, before.elements)
    lingering = {
        name: elements | after.elements.get(name, {})
        for name, elements in before.elements.items()
        if holds_pools(name) or name == sets.STICKY_TARGETS
    }
    switched = Table(before.chains | after.chains, maps, after.elements | lingering)
    return [before, prepared, switched, after]
