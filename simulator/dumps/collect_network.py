"""Lists this machine's interfaces and routing as `ip` does, which a node may not have."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from proxy.kernel import netlink
from proxy.net import Family, format_address
from simulator.dumps.reader import WHOLE_NETWORK
from simulator.network.fabric import BRIDGE, IPIP, VXLAN

_LOCAL_TABLE = 255
_TABLES = {253: "default", 254: "main", _LOCAL_TABLE: "local"}
_REFUSALS = {6: "blackhole", 7: "unreachable", 8: "prohibit"}
_ROUTE_KINDS = {1: "unicast", 2: "local", 9: "throw", **_REFUSALS}
_LOOKUP, _GOTO = 1, 2
_IS_UP, _IS_INVERTED, _UNSET = 0x1, 0x2, 0xFFFFFFFF

_SOL_NETLINK, _STRICT_CHECKS = 270, 12
_GET_ADDRESS, _ADDRESS, _TARGET_NAMESPACE = 22, 1, 10
_ADDRESS_HEADER = struct.Struct("=xBxBI")  # prefix length, scope, index
_GLOBAL_SCOPE = 0
_MULTICAST = ("33:33", "01:00:5e")


def list_network() -> str:
    from pyroute2 import IPRoute

    with IPRoute() as kernel:
        links = list(kernel.get_links())
        names = {link["index"]: link.get("IFLA_IFNAME") for link in links}
        lines = [_address(each, names) for each in kernel.get_addr()]
        lines += [line for link in links for line in _link(link, names)]
        tunnels = {link["index"]: names[link["index"]] for link in links if _kind(link) == VXLAN}
        for number in (socket.AF_UNSPEC, socket.AF_BRIDGE) if tunnels else ():
            neighbours = kernel.get_neighbours(family=number)
            lines += [line for each in neighbours for line in _neighbour(each, tunnels)]
        for family in Family:
            policies = list(kernel.get_rules(family=family.socket_family))
            # The local table repeats the addresses, of which IPVS mode has thousands.
            for table in sorted({254, *map(_table_of, policies)} - {0, _LOCAL_TABLE}):
                routes = kernel.get_routes(family=family.socket_family, table=table)
                lines += [_route(each, names) for each in routes if each["type"] in _ROUTE_KINDS]
            lines += map(_policy, policies)
    return "\n".join([*lines, WHOLE_NETWORK])


def _worded(options: dict[str, object]) -> str:
    return " ".join(f"{name} {value}" for name, value in options.items() if value not in (None, ""))


def _address(held: Any, names: dict[int, str]) -> str:
    kind = "inet" if held["family"] == socket.AF_INET else "inet6"
    address = held.get("IFA_LOCAL") or held.get("IFA_ADDRESS")
    return f"{held['index']}: {names.get(held['index'])} {kind} {address}/{held['prefixlen']}"


def _kind(link: Any) -> str:
    return link.get(("IFLA_LINKINFO", "IFLA_INFO_KIND")) or ""


def _link(link: Any, names: dict[int, str]) -> Iterator[str]:
    state = "UP" if link["flags"] & _IS_UP else ""
    master = names.get(link.get("IFLA_MASTER"))
    options = _worded({"master": master, "promiscuity": link.get("IFLA_PROMISCUITY") or 0})
    yield f"{link['index']}: {names[link['index']]}: <{state}> {options}"
    if (kind := _kind(link)) == VXLAN:
        yield f"    link/ether {link.get('IFLA_ADDRESS')}"
    if kind:
        data = link.get(("IFLA_LINKINFO", "IFLA_INFO_DATA"))
        yield f"    {kind} {_worded(_details(kind, data))} addrgenmode none"
    if link.get(("IFLA_LINKINFO", "IFLA_INFO_SLAVE_KIND")) == BRIDGE:
        has_hairpin = link.get(("IFLA_LINKINFO", "IFLA_INFO_SLAVE_DATA", "IFLA_BRPORT_MODE"))
        yield f"    bridge_slave hairpin {'on' if has_hairpin else 'off'}"
        if kind == "veth" and (namespace := link.get("IFLA_LINK_NETNSID")) is not None:
            yield from _far_end(namespace, link.get("IFLA_LINK"))


def _details(kind: str, data: Any) -> dict[str, object]:
    if kind == BRIDGE:
        names = ("nf_call_iptables", "nf_call_ip6tables")
        return {name: data.get(f"IFLA_BR_{name.upper()}") for name in names}
    if kind == VXLAN:
        return {
            "id": data.get("IFLA_VXLAN_ID"),
            "remote": data.get("IFLA_VXLAN_GROUP") or data.get("IFLA_VXLAN_GROUP6"),
            "local": data.get("IFLA_VXLAN_LOCAL") or data.get("IFLA_VXLAN_LOCAL6"),
            "dstport": data.get("IFLA_VXLAN_PORT"),
        }
    if kind == IPIP:
        return {name: data.get(f"IFLA_IPIP_{name.upper()}") for name in ("remote", "local")}
    return {}


def _far_end(namespace: int, index: int) -> Iterator[str]:
    """A pod's addresses. pyroute2 can't ask about another namespace, nor Linux before 4.20."""
    target = netlink.attribute(_TARGET_NAMESPACE, struct.pack("=i", namespace))
    with suppress(OSError), closing(netlink.NetlinkSocket(netlink.NETLINK_ROUTE)) as kernel:
        kernel.socket.setsockopt(_SOL_NETLINK, _STRICT_CHECKS, 1)
        for reply in kernel.dump(_GET_ADDRESS, _ADDRESS_HEADER.pack(0, 0, index) + target):
            length, scope, interface = _ADDRESS_HEADER.unpack_from(reply)
            address = netlink.attribute_map(reply, _ADDRESS_HEADER.size).get(_ADDRESS)
            if address and (scope, interface) == (_GLOBAL_SCOPE, index):
                yield f"    far-end {format_address(address)}/{length}"


def _neighbour(entry: Any, tunnels: dict[int, str]) -> Iterator[str]:
    name = tunnels.get(entry["ifindex"])
    address, hardware = entry.get("NDA_DST"), entry.get("NDA_LLADDR")
    if name and address and hardware and not hardware.startswith(_MULTICAST):
        if entry["family"] == socket.AF_BRIDGE:
            yield f"{hardware} dev {name} dst {address}"
        else:
            yield f"{address} dev {name} lladdr {hardware}"


def _route(route: Any, names: dict[int, str]) -> str:
    anywhere = "0.0.0.0" if route["family"] == socket.AF_INET else "::"
    hop = next(iter(route.get("RTA_MULTIPATH") or ()), route)
    foreign_gateway = hop.get_attr("RTA_VIA")
    table = route.get("RTA_TABLE") or route["table"]
    options = {
        "via": hop.get_attr("RTA_GATEWAY") or (foreign_gateway and foreign_gateway["addr"]),
        "dev": names.get(route.get("RTA_OIF") if hop is route else hop["oif"]),
        "table": None if table == 254 else _TABLES.get(table, table),
        "src": route.get("RTA_PREFSRC"),
        "metric": route.get("RTA_PRIORITY") or None,
    }
    place = f"{route.get('RTA_DST') or anywhere}/{route['dst_len']}"
    return f"{_ROUTE_KINDS[route['type']]} {place} {_worded(options)}".removeprefix("unicast ")


def _table_of(policy: Any) -> int:
    return int(policy.get("FRA_TABLE") or policy["table"])


def _policy(policy: Any) -> str:
    source, destination, mask = map(policy.get, ("FRA_SRC", "FRA_DST", "FRA_FWMASK"))
    table, action = _table_of(policy), policy["action"]
    suppressed = policy.get("FRA_SUPPRESS_PREFIXLEN")
    options = {
        "from": f"{source}/{policy['src_len']}" if source else "all",
        "to": destination and f"{destination}/{policy['dst_len']}",
        "tos": policy["tos"] or None,
        "fwmark": mask and f"{policy.get('FRA_FWMARK') or 0:#x}/{mask:#x}",
        "iif": policy.get("FRA_IIFNAME"),
        "oif": policy.get("FRA_OIFNAME"),
        "uidrange": _span(policy.get("FRA_UID_RANGE")),
        "ipproto": policy.get("FRA_IP_PROTO"),
        "sport": _span(policy.get("FRA_SPORT_RANGE")),
        "dport": _span(policy.get("FRA_DPORT_RANGE")),
        "lookup": (_TABLES.get(table, table) or "[l3mdev-table]") if action == _LOOKUP else None,
        "suppress_prefixlength": None if suppressed == _UNSET else suppressed,
        "goto": policy.get("FRA_GOTO"),
    }
    negation = "not " if policy["flags"] & _IS_INVERTED else ""
    ending = "" if action in (_LOOKUP, _GOTO) else f" {_REFUSALS.get(action, 'nop')}"
    return f"{policy.get('FRA_PRIORITY') or 0}: {negation}{_worded(options)}{ending}"


def _span(text: str | None) -> str | None:
    return text and text.replace(":", "-")
