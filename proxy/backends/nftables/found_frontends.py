"""Reads which UDP frontends a table serves, whether this proxy or upstream wrote it."""

from proxy.backends.nftables.rosters import is_roster
from proxy.kernel.nftables.api import Table
from proxy.net import Family, Transport
from proxy.plan.model import Place

# Ours and upstream's. A key is an address, if any, then a protocol and a port in a word each.
_MAPS = ("frontends", "node-ports", "ranges", "service-ips", "service-nodeports")
_TAIL = 8


class FrontendSets:
    """The names of the sets that `udp_frontends` needs."""

    def __contains__(self, name: object) -> bool:
        return name in _MAPS or is_roster(str(name))


def udp_frontends(table: Table | None, family: Family) -> set[Place]:
    held = table.elements if table else {}
    # Port ranges have no port in their key, and count as the port 0.
    ranges = [key + bytes(4) for key in held.get("ranges", ()) if isinstance(key, bytes)]
    return {
        (key[:-_TAIL] or None, int.from_bytes(key[-4:-2]))
        for name in held
        if name in FrontendSets()
        for key in (ranges if name == "ranges" else held[name])
        if isinstance(key, bytes) and len(key) - _TAIL in (0, family.address_size)
        if key[-_TAIL] == Transport.UDP
    }
