"""Servers as `ipvsadm --save --numeric` writes them."""

from proxy.kernel.ipvs.api import Flags, Forwarding, Listener, RealServer, VirtualServer
from proxy.net import Transport, format_host_port

PROTOCOL_OPTIONS = {Transport.TCP: "-t", Transport.UDP: "-u", Transport.SCTP: "--sctp-service"}
FORWARDING_OPTIONS = {Forwarding.NAT: "-m", Forwarding.TUNNEL: "-i", Forwarding.DIRECT: "-g"}


def flag_names(scheduler: str) -> dict[Flags, str]:
    is_hashing = scheduler in ("sh", "mh")
    return {
        Flags.FALLBACK: f"{scheduler}-fallback" if is_hashing else "flag-1",
        Flags.SOURCE_PORT: f"{scheduler}-port" if is_hashing else "flag-2",
        Flags.SCHEDULER_3: "flag-3",
    }


def format_virtual_server(server: VirtualServer) -> str:
    words = ["-A", _format_listener(server.listener), "-s", server.scheduler]
    if server.persistence_seconds:
        words += "-p", str(server.persistence_seconds)
    if names := [
        name for flag, name in flag_names(server.scheduler).items() if flag in server.flags
    ]:
        words += "-b", ",".join(names)
    if Flags.ONE_PACKET in server.flags:
        words.append("-o")
    return " ".join(words)


def format_real_server(server: RealServer) -> str:
    target = format_host_port(server.address, server.port)
    method = FORWARDING_OPTIONS.get(server.forwarding, "-g")
    return f"-a {_format_listener(server.listener)} -r {target} {method} -w {server.weight}"


def _format_listener(listener: Listener) -> str:
    option = PROTOCOL_OPTIONS[listener.protocol]
    return f"{option} {format_host_port(listener.address, listener.port)}"
