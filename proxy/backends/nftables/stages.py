"""The states that a change takes the table through, so that it loses no packet.

A commit is atomic, but a packet's way through the rules is not. One that began just before a commit
finds that commit's new chains empty, and one that was sent to a pool just before finds it gone.
Nothing waits for such a packet: it has the time between two commits, and seldom needs more.
"""

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import holds_pools
from proxy.kernel.nftables.api import Table


def stages(before: Table, after: Table) -> list[Table]:
    """From `before` to `after`. Only the middle step changes where a new connection goes."""
    if not any(before.elements.get(door.dispatch) for door in sets.Door):
        return [before, after]  # These Services had no traffic to lose.
    specs = before.sets | after.sets
    coming = {name: after.elements.get(name, {}) for name in after.sets if name not in before.sets}
    prepared = Table(after.chains | before.chains, specs, before.elements | coming)
    lingering = {
        name: elements | after.elements.get(name, {})
        for name, elements in before.elements.items()
        if holds_pools(name) or (name in before.sets and name not in after.sets)
    }
    switched = Table(before.chains | after.chains, specs, after.elements | lingering)
    return [before, prepared, switched, after]
