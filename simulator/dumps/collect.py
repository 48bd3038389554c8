"""Gathers this machine's rules, addresses and routes as one dump. It changes nothing."""

import errno
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from proxy.kernel.iptables.programs import Variant, installed_programs, run_program
from proxy.kernel.ipvs.text import format_real_server, format_virtual_server
from proxy.kernel.linux import LinuxKernel
from proxy.kernel.nftables.api import TableId
from proxy.net import Family, format_host_port
from simulator.dumps.collect_network import list_network
from simulator.dumps.collect_nftables import list_nftables
from simulator.dumps.reader import CLOSING, LEFT_OUT, NO_BRIDGE_NETFILTER, OPENING
from simulator.model.cluster import InputError
from simulator.network.sysctls import BRIDGE_NETFILTER, FORWARDING, IPVS_CONNTRACK, interface_sysctl

_SYSCTLS = (
    *FORWARDING.values(),
    *BRIDGE_NETFILTER.values(),
    IPVS_CONNTRACK,
    "net.netfilter.nf_conntrack_count",
    "net.netfilter.nf_conntrack_max",
)
_INTERFACE_OPTIONS = ("forwarding", "rp_filter", "route_localnet", "src_valid_mark")
# Before Linux 5.3, only the first network namespace has the sysctls.
_SIGNS_OF_BRIDGE_NETFILTER = Path("/proc/sys/net/bridge"), Path("/sys/module/br_netfilter")
# The state of a socket that listens, as the kernel numbers it and as `ss` names it.
_LISTENING = {"tcp": ("0A", "LISTEN"), "udp": ("07", "UNCONN")}


def collect(host_name: str, warn: Callable[[str], None], unwanted: Container[TableId] = ()) -> str:
    """A part that can't be read is named in the dump, and to `warn`.

    The `unwanted` tables of nftables may be given as empty.
    """
    parts = [f"{OPENING}{host_name}"]
    for title, read in _sources(unwanted):
        try:
            parts += [f"# {title}", read().rstrip("\n")]
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES):
                raise InputError(f"collect needs root (CAP_NET_ADMIN): {error.strerror}") from None
            problem = " ".join(f"{title} ({error.strerror})".split())
            parts.append(f"{LEFT_OUT}{problem}")
            warn(problem)
    return "\n".join([*filter(None, parts), CLOSING, ""])


def _sources(unwanted: Container[TableId]) -> Iterator[tuple[str, Callable[[], str]]]:
    variants = installed_programs()

    @cache
    def saved(variant: Variant, family: Family) -> str:
        return "".join(each.run(family, "-save") for each in variants if each.variant is variant)

    yield "nft list ruleset", partial(list_nftables, partial(saved, Variant.NFT), unwanted)
    for programs in variants:
        for family, name in zip(Family, ("iptables", "ip6tables"), strict=True):
            yield f"{name}-{programs.variant}-save", partial(saved, programs.variant, family)
    if not variants:
        yield "iptables-save", partial(run_program, "iptables-save", ())
    yield "ipset save", partial(run_program, "ipset", ("save",))
    # Merely asking would load IPVS's module.
    if Path("/proc/thread-self/net/ip_vs").exists():
        yield "ipvsadm-save -n", _virtual_servers
    yield "ip address, ip link, ip neighbour, bridge fdb, ip route and ip rule", list_network
    yield "ss -lntu", _sockets
    yield "sysctl", _sysctls


def _virtual_servers() -> str:
    with suppress(FileNotFoundError):
        return run_program("ipvsadm", ("--save", "--numeric"))
    ipvs, lines = LinuxKernel().ipvs, []
    for server in ipvs.virtual_servers():
        lines.append(format_virtual_server(server))
        lines += map(format_real_server, ipvs.real_servers(server.listener))
    return "\n".join(lines)


def _sysctls() -> str:
    sysctls, lines = LinuxKernel().sysctls, []
    for name in _SYSCTLS:
        with suppress(FileNotFoundError):
            lines.append(f"{name} = {sysctls.read(name)}")
    if not any(path.exists() for path in _SIGNS_OF_BRIDGE_NETFILTER):
        lines += [NO_BRIDGE_NETFILTER, *(f"{name} = 0" for name in BRIDGE_NETFILTER.values())]
    for option in _INTERFACE_OPTIONS:
        for path in sorted(Path("/proc/sys/net/ipv4/conf").glob(f"*/{option}")):
            # A pod may end meanwhile.
            with suppress(FileNotFoundError):
                name = interface_sysctl(path.parent.name, option)
                lines.append(f"{name} = {path.read_text().strip()}")
    return "\n".join(lines)


def _sockets() -> str:
    """As `ss` lists those that listen."""
    lines = ["Netid State Recv-Q Send-Q Local Address:Port Peer Address:Port"]
    for protocol, (code, state) in _LISTENING.items():
        for path in Path("/proc/thread-self/net").glob(f"{protocol}*"):
            if path.name in (protocol, f"{protocol}6"):
                rows = map(str.split, path.read_text().splitlines()[1:])
                places = {_socket_address(row[1]) for row in rows if row[3] == code}
                lines += [f"{protocol} {state} 0 0 {place} *:*" for place in sorted(places)]
    return "\n".join(lines)


def _socket_address(text: str) -> str:
    """The kernel prints an address as words in its own byte order."""
    address, _, port = text.partition(":")
    words = (int(address[start : start + 8], 16) for start in range(0, len(address), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    return format_host_port(packed, int(port, 16))
