"""Gathers this machine's rules, addresses and routes as one dump. It changes nothing."""

import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from proxy.kernel.iptables.programs import installed_programs, run_program
from proxy.kernel.ipvs.text import format_real_server, format_virtual_server
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family
from simulator.dumps.host import SYSCTLS
from simulator.dumps.reader import CLOSING, LEFT_OUT, OPENING
from simulator.model.cluster import InputError

_MAIN_TABLE = 254
_USUAL_TABLES = {253: "default", _MAIN_TABLE: "main", 255: "local"}
_ROUTE_KINDS = {1: "", 6: "blackhole ", 7: "unreachable ", 8: "prohibit ", 9: "throw "}


def collect(host_name: str, warn: Callable[[str], None]) -> str:
    """A part that can't be read is named in the dump, and to `warn`."""
    parts = [f"{OPENING}{host_name}"]
    for title, read in _sources():
        try:
            parts += [f"# {title}", read().rstrip("\n")]
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES):
                raise InputError(f"collect needs root (CAP_NET_ADMIN): {error.strerror}") from None
            problem = " ".join(f"{title} ({error.strerror})".split())
            parts.append(f"{LEFT_OUT}{problem}")
            warn(problem)
    return "\n".join([*filter(None, parts), CLOSING, ""])


def _sources() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "nft list ruleset", partial(run_program, "nft", ("list", "ruleset"))
    variants = installed_programs()
    for programs in variants:
        for family, name in zip(Family, ("iptables", "ip6tables"), strict=True):
            yield f"{name}-{programs.variant}-save", partial(programs.run, family, "-save")
    if not variants:
        yield "iptables-save", partial(run_program, "iptables-save", ())
    yield "ipset save", partial(run_program, "ipset", ("save",))
    # Merely asking would load IPVS's module.
    if Path("/proc/thread-self/net/ip_vs").exists():
        yield "ipvsadm-save -n", _virtual_servers
    yield "ip address, ip route and ip rule", _interfaces
    yield "sysctl", _sysctls


def _virtual_servers() -> str:
    with suppress(FileNotFoundError):
        return run_program("ipvsadm", ("--save", "--numeric"))
    ipvs, lines = LinuxKernel().ipvs, []
    for server in ipvs.virtual_servers():
        lines.append(format_virtual_server(server))
        lines += map(format_real_server, ipvs.real_servers(server.listener))
    return "\n".join(lines)


def _interfaces() -> str:
    from pyroute2 import IPRoute

    with IPRoute() as netlink:
        names = {link["index"]: link.get("IFLA_IFNAME") for link in netlink.get_links()}
        lines = [_address(each, names) for each in netlink.get_addr()]
        for family in Family:
            routes = netlink.get_routes(family=family.socket_family, table=_MAIN_TABLE)
            lines += [_route(each, names) for each in routes if each["type"] in _ROUTE_KINDS]
            lines += map(_policy, netlink.get_rules(family=family.socket_family))
    return "\n".join(lines)


def _address(held: Any, names: dict[int, str]) -> str:
    kind = "inet" if held["family"] == socket.AF_INET else "inet6"
    address = held.get("IFA_LOCAL") or held.get("IFA_ADDRESS")
    return f"{held['index']}: {names.get(held['index'])} {kind} {address}/{held['prefixlen']}"


def _route(route: Any, names: dict[int, str]) -> str:
    anywhere = "0.0.0.0" if route["family"] == socket.AF_INET else "::"
    hop = next(iter(route.get("RTA_MULTIPATH") or ()), route)
    foreign_gateway = hop.get_attr("RTA_VIA")
    options = {
        "via": hop.get_attr("RTA_GATEWAY") or (foreign_gateway and foreign_gateway["addr"]),
        "dev": names.get(route.get("RTA_OIF") if hop is route else hop["oif"]),
        "src": route.get("RTA_PREFSRC"),
        "metric": route.get("RTA_PRIORITY"),
    }
    place = f"{_ROUTE_KINDS[route['type']]}{route.get('RTA_DST') or anywhere}/{route['dst_len']}"
    return " ".join([place, *(f"{name} {value}" for name, value in options.items() if value)])


def _policy(rule: Any) -> str:
    table = rule.get("FRA_TABLE") or rule["table"]
    priority, source = rule.get("FRA_PRIORITY") or 0, rule.get("FRA_SRC") or "all"
    return f"{priority}: from {source} lookup {_USUAL_TABLES.get(table, table)}"


def _sysctls() -> str:
    sysctls, lines = LinuxKernel().sysctls, []
    for name in SYSCTLS:
        with suppress(FileNotFoundError):
            lines.append(f"{name} = {sysctls.read(name)}")
    return "\n".join(lines)
