"""Reads which UDP frontends a table serves, whether this proxy or upstream wrote it."""

from proxy.kernel.nftables.api import Table
from proxy.net import Family, Transport
from proxy.plan.model import Place

# Ours and upstream's. A key is an address, if any, then a protocol and a port in a word each.
FRONTEND_MAPS = ("frontends", "node-ports", "ranges", "service-ips", "service-nodeports")
_TAIL = 8


def udp_frontends(table: Table | None, family: Family) -> set[Place]:
    held = table.elements if table else {}
    # Port ranges have no port in their key, and count as the port 0.
    ranges = [key + bytes(4) for key in held.get("ranges", ()) if isinstance(key, bytes)]
    return {
        (key[:-_TAIL] or None, int.from_bytes(key[-4:-2]))
        for name in FRONTEND_MAPS
        for key in (ranges if name == "ranges" else held.get(name, ()))
        if isinstance(key, bytes) and len(key) - _TAIL in (0, family.address_size)
        if key[-_TAIL] == Transport.UDP
    }
