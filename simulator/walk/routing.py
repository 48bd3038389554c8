"""A real node's choice of route, by `ip rule` and its tables, and its check of a source."""

from proxy.net import format_address
from simulator.model.outcome import Cause, Header, Site, Verdict
from simulator.network.fabric import MAIN_TABLE, Policy, Route
from simulator.network.sysctls import interface_sysctl
from simulator.network.wiring import LOOPBACK
from simulator.walk.packet import Packet

_STRICT = 1


def route_of(packet: Packet) -> Route | None:
    """For a destination that isn't one of the node's own addresses."""
    return _choose(packet, packet.header, packet.in_interface or LOOPBACK, packet.mark)


def check_source(packet: Packet, out_interface: str) -> None:
    """`rp_filter`. It wants a route back to the source: if strict, by the way the packet came."""
    wiring, interface = packet.host.wiring, packet.in_interface
    if len(packet.header.source) != 4 or packet.family not in wiring.families:
        return
    mark = packet.mark if _setting(packet, "src_valid_mark") else 0
    back = _choose(packet, packet.header.reversed(), out_interface, mark)
    if back and back.interface == interface:
        return
    mode, name = _setting(packet, "rp_filter"), packet.host.name
    if mode is None:
        is_lenient = packet.guess(f"rp_filter is not strict on {name}'s {interface}", "`sysctl`")
        mode = 0 if is_lenient else _STRICT
    has_address = any(e.interface == interface and len(e.address) == 4 for e in wiring.addresses)
    if mode == _STRICT or (mode and not (back and back.interface and has_address)):
        way = f"by {back.interface}" if back and back.interface else "nowhere"
        reason = (
            f"rp_filter on {name} drops it: it comes in by {interface}, and the route back to "
            f"{format_address(packet.header.source)} leads {way}"
        )
        packet.end(Verdict.DROPPED, Cause.SETTING, reason)


def _setting(packet: Packet, option: str) -> int | None:
    """Linux takes the larger of an interface's value and that of `all`."""
    given = packet.host.wiring.sysctls
    names = (interface_sysctl(each, option) for each in ("all", packet.in_interface))
    return max((given[name] for name in names if name in given), default=None)


def _choose(packet: Packet, header: Header, in_interface: str, mark: int) -> Route | None:
    wiring = packet.host.wiring
    policies = wiring.policies.get(packet.family)
    if not policies:
        return wiring.lookup(header.destination)
    lowest = 0
    for policy in policies:
        if policy.priority < lowest or not _selects(policy, packet, header, in_interface, mark):
            continue
        if policy.goes_to is not None:
            lowest = policy.goes_to
        elif not policy.table:
            packet.record(_site(policy))
            return None
        elif route := _look_up(policy, packet, header):
            return route
    return None


def _look_up(policy: Policy, packet: Packet, header: Header) -> Route | None:
    wiring = packet.host.wiring
    if not wiring.shows_table(policy.table):
        claim = f"routing table {policy.table} on {packet.host.name} is empty"
        packet.assume(claim, "`ip route show table all`")
    route = wiring.lookup(header.destination, policy.table)
    if route is None or route.is_throw or route.destination.length <= policy.suppressed_length:
        return None
    if policy.table != MAIN_TABLE and header == packet.header:
        packet.record(_site(policy))
    return route


def _selects(policy: Policy, packet: Packet, header: Header, in_interface: str, mark: int) -> bool:
    fits = (
        (policy.source is None or header.source in policy.source)
        and (policy.destination is None or header.destination in policy.destination)
        and not (mark ^ policy.mark) & policy.mask
        and policy.in_interface in ("", in_interface)
        and policy.protocol in (0, packet.protocol)
        and header.source_port in policy.source_ports
        and header.destination_port in policy.destination_ports
    )
    if fits and policy.unmodelled:
        fits = packet.doubt(_site(policy), f"`{policy.unmodelled}` is not modelled")
    return fits != policy.is_negated


def _site(policy: Policy) -> Site:
    return Site("routing", "ip rule", policy.text, "", policy.origin)
