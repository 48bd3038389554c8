"""Reads which UDP frontends a table serves, whether this proxy or upstream wrote it."""

from proxy.kernel.nftables.api import Table
from proxy.net import Family, Transport
from proxy.plan.model import Place

# Ours and upstream's. A key is an address, if any, then a protocol and a port in a word each.
FRONTEND_MAPS = ("frontends", "node-ports", "service-ips", "service-nodeports")
_TAIL = 8


def udp_frontends(table: Table | None, family: Family) -> set[Place]:
    held = table.elements if table else {}
    return {
        (key[:-_TAIL] or None, int.from_bytes(key[-4:-2]))
        for name in FRONTEND_MAPS
        for key in held.get(name, ())
        if isinstance(key, bytes) and len(key) - _TAIL in (0, family.address_size)
        if key[-_TAIL] == Transport.UDP
    }
