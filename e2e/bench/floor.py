"""`python -m e2e.bench.floor` is the least that any proxy could do about a change.

It watches EndpointSlices, and for each event commits one element that it has encoded beforehand.
It reads nothing of the event: it is told in advance which endpoints one frontend is going to get.
"""

import argparse
import http.client
import json
import ssl
from collections.abc import Iterator
from pathlib import Path

from e2e.bench.loads import TARGET_PORT
from e2e.lab.control_plane import API_ADDRESS, API_PORT, PROXY_TOKENS
from proxy.backends.nftables.sets import pack_port
from proxy.cluster.resources import SLICES
from proxy.kernel.netlink import NETLINK_NETFILTER, NetlinkSocket
from proxy.kernel.nftables import api
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.kernel.nftables.rules import Compare, DataType, Dnat, Field, Mapped, Random, concat, rule
from proxy.kernel.nftables.wire.batch import encode_batch
from proxy.net import Address, Family, parse_address

_TABLE = api.TableId(Family.IPV4, "floor")
_POOL = _CHAIN = "pool"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("authority", type=Path)
    parser.add_argument("frontend", type=parse_address)
    parser.add_argument("--pool", type=parse_address, nargs="+")
    parser.add_argument("--coming", type=parse_address, nargs="*")
    options = parser.parse_args()
    netlink = NetlinkSocket(NETLINK_NETFILTER)
    batches = [
        encode_batch(_TABLE, _replacement(number % len(options.pool), each), netlink)[0]
        for number, each in enumerate(options.coming)
    ]
    events = _watch(options.authority)
    LinuxNftables().commit(_TABLE, _rules(options.frontend, options.pool))
    for _ in events:
        netlink.socket.send(batches.pop(0))


def _watch(authority: Path) -> Iterator[bytes]:
    """A line for each change from now on."""
    context = ssl.create_default_context(cafile=authority)
    connection = http.client.HTTPSConnection(API_ADDRESS, API_PORT, context=context)

    def get(query: str) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {PROXY_TOKENS[0]}"}
        connection.request("GET", f"{SLICES.path}?{query}", headers=headers)
        return connection.getresponse()

    version = json.load(get("limit=1"))["metadata"]["resourceVersion"]
    return get(f"watch=true&resourceVersion={version}")


def _rules(frontend: Address, pool: list[Address]) -> list[api.Operation]:
    """As in a proxy, chance picks the endpoint, so a new one takes as many knocks to find."""
    pick = rule(Compare(Field.IP_DADDR, frontend), Dnat(Mapped(Random(len(pool)), _POOL)))
    return [
        api.AddTable(),
        api.AddChain(_CHAIN, api.Attachment("nat", api.Hook.PREROUTING, -100)),
        api.AddSet(_POOL, api.SetSpec(Random(1), concat(Field.IP_DADDR, Field.DPORT))),
        api.AppendRule(_CHAIN, pick),
        *map(_filling, range(len(pool)), pool),
    ]


def _replacement(slot: int, endpoint: Address) -> list[api.Operation]:
    return [api.DeleteElements(_POOL, [DataType.INTEGER.pack(slot)]), _filling(slot, endpoint)]


def _filling(slot: int, endpoint: Address) -> api.AddElements:
    return api.AddElements(_POOL, {DataType.INTEGER.pack(slot): endpoint + pack_port(TARGET_PORT)})


if __name__ == "__main__":
    main()
