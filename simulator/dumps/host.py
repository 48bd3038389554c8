"""Puts a dump's kernel to work on a node, and says what had to be assumed."""

from collections.abc import Iterator

from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, format_address
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.inputs.wording import some_of
from simulator.network.sysctls import FORWARDING, IPVS_CONNTRACK, ROUTE_LOCALNET
from simulator.network.wiring import Wiring
from simulator.walk.linux import LinuxHost


def set_up(host: LinuxHost, dump: Dump) -> Iterator[str]:
    host.table_ranks, host.origins = dump.table_ranks, dump.server_origins
    wiring = host.network.wiring[host.name]
    if not wiring.shows_addresses:
        yield uplink_note(host.name, wiring)
    if not wiring.families:
        yield (
            f"The dump has no `ip route`, so {host.name} reaches its own pods directly, "
            f"and everything else by {wiring.uplink}."
        )
    yield from _bind_service_addresses(host, dump)
    yield from _set_sysctls(host, dump)
    if ties := dict.fromkeys(_ties(host)):
        yield f"At equal priority on {host.name}, the newer table runs first: {some_of(ties)}."


def uplink_note(node: str, wiring: Wiring) -> str:
    held = [each.address for each in wiring.addresses if each.interface == wiring.uplink]
    listed = some_of([*map(format_address, sorted(held, key=len))])
    return f"The dump has no `ip address`, so {node} has {listed} on {wiring.uplink}."


def _ties(host: LinuxHost) -> Iterator[str]:
    """Linux runs the chain that was registered last, which a dump shows only roughly."""
    for family in Family:
        latest: dict[object, str] = {}
        for each in host.handlers(family):
            place = each.hook, each.priority, each.is_nat
            if each.table and latest.get(place, each.table) not in ("", each.table):
                yield f"{each.table} before {latest[place]}"
            latest[place] = each.table


def _bind_service_addresses(host: LinuxHost, dump: Dump) -> Iterator[str]:
    kernel = host.kernel
    bound = [each.address for each in dump.addresses if each.interface == IPVS_DEVICE]
    if kernel.ipvs.services and not dump.addresses:
        served = (each.address for each in kernel.ipvs.services)
        bound = [address for address in served if not kernel.links.is_local(address)]
        yield f"{IPVS_DEVICE} on {host.name} has the address of every virtual server."
    if bound:
        kernel.links.add_dummy(IPVS_DEVICE)
        kernel.links.bind(IPVS_DEVICE, dict.fromkeys(bound))


def _set_sysctls(host: LinuxHost, dump: Dump) -> Iterator[str]:
    usual = dict.fromkeys(FORWARDING.values(), 1)
    if clues.routes_localnet(dump):
        usual[ROUTE_LOCALNET] = 1
    if host.kernel.ipvs.services:
        usual[IPVS_CONNTRACK] = 1
    given = dump.sysctls
    host.kernel.sysctls.values |= usual | given
    if missing := [name for name in usual if name not in given]:
        yield f"These are 1 on {host.name}: {', '.join(missing)}."
