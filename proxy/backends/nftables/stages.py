"""The states that a change takes the table through, so that it loses no packet.

A commit is atomic, but a packet's way through the rules is not. One that began just before a commit
finds that commit's new chains empty, and one that was sent to a pool just before finds it gone.
Nothing waits for such a packet: it has the time between two commits, and seldom needs more.
"""

from proxy.backends.nftables.pools import holds_pools
from proxy.backends.nftables.rosters import is_roster, joint_chain, with_stragglers
from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.api import Table

_DISPATCH_MAPS = {door.dispatch for door in Door}


def stages(before: Table, after: Table) -> list[Table]:
    """From `before` to `after`. Only the middle step changes where a new connection goes."""
    if not any(held and _holds_frontends(name) for name, held in before.elements.items()):
        return [before, after]  # These Services had no traffic to lose.
    specs, rosters = before.sets | after.sets, joint_chain(before, after)
    coming = {
        name: {} if is_roster(name) else after.elements.get(name, {})
        for name in after.sets
        if name not in before.sets
    }
    prepared = Table(after.chains | before.chains | rosters, specs, before.elements | coming)
    lingering = {
        name: elements | after.elements.get(name, {})
        for name, elements in before.elements.items()
        if holds_pools(name) or (name in before.sets and name not in after.sets)
    }
    elements = after.elements | lingering | with_stragglers(before, after)
    switched = Table(before.chains | after.chains | rosters, specs, elements)
    return [before, prepared, switched, after]


def _holds_frontends(set_name: str) -> bool:
    return set_name in _DISPATCH_MAPS or is_roster(set_name)
