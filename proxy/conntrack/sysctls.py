"""Sets kernel parameters at start-up."""

import logging
import os
from collections.abc import Mapping

from proxy.kernel.sysctl.api import CONNTRACK_HASH_SIZE, Sysctls

log = logging.getLogger(__name__)

_PREFIX = "net.netfilter.nf_conntrack_"
_LIMIT = _PREFIX + "max"
_FLOWS_PER_BUCKET = 4
# However many CPUs there are. Only `minimum` can ask for more.
_HIGHEST_AUTOMATIC_LIMIT = 1 << 20
# The flag that leaves each parameter alone.
_WAYS_OUT = {
    _LIMIT: "--conntrack-max-per-core=0",
    _PREFIX + "tcp_timeout_established": "--conntrack-tcp-timeout-established=0",
    _PREFIX + "tcp_timeout_close_wait": "--conntrack-tcp-timeout-close-wait=0",
    _PREFIX + "tcp_be_liberal": "--conntrack-tcp-be-liberal=false",
    _PREFIX + "udp_timeout": "--conntrack-udp-timeout=0",
    _PREFIX + "udp_timeout_stream": "--conntrack-udp-timeout-stream=0",
    "net.ipv4.conf.all.route_localnet": "--iptables-localhost-nodeports=false",
}


class SysctlError(OSError):
    """Its message names the parameter and what the operator can do."""


def apply_sysctls(sysctls: Sysctls, wanted: Mapping[str, int]) -> None:
    """A value that is already right is not written, so after --init-only any process may ask."""
    for name, value in wanted.items():
        _ensure(sysctls, name, value)


def apply_conntrack_sysctls(
    sysctls: Sysctls,
    max_per_core: int,
    minimum: int,
    *,
    tcp_established: int = 0,
    tcp_close_wait: int = 0,
    tcp_be_liberal: bool = False,
    udp: int = 0,
    udp_stream: int = 0,
) -> None:
    """Timeouts are in seconds. Zero, or False, leaves the kernel's value alone."""
    if max_per_core:
        scaled = min(max_per_core * (os.cpu_count() or 1), _HIGHEST_AUTOMATIC_LIMIT)
        _raise_limit(sysctls, max(scaled, minimum))
    values = {
        "tcp_timeout_established": tcp_established,
        "tcp_timeout_close_wait": tcp_close_wait,
        "tcp_be_liberal": int(tcp_be_liberal),
        "udp_timeout": udp,
        "udp_timeout_stream": udp_stream,
    }
    apply_sysctls(sysctls, {_PREFIX + name: value for name, value in values.items() if value})


def _raise_limit(sysctls: Sysctls, limit: int) -> None:
    _ensure(sysctls, _LIMIT, limit, or_more=True)
    try:
        _ensure(sysctls, CONNTRACK_HASH_SIZE, limit // _FLOWS_PER_BUCKET, or_more=True)
    except SysctlError as error:
        # Containers often have /sys read-only, and a small hash table is only slower.
        log.warning("Can't enlarge the conntrack hash table", extra={"err": str(error.__cause__)})


def _ensure(sysctls: Sysctls, name: str, value: int, or_more: bool = False) -> None:
    try:
        current = sysctls.read(name)
        if current == value or (or_more and current > value):
            return
        sysctls.write(name, value)
    except OSError as error:
        way_out = f", or leave it alone with {_WAYS_OUT[name]}" if name in _WAYS_OUT else ""
        raise SysctlError(
            f"can't set sysctl {name} to {value} ({os.strerror(error.errno or 0)}): set it on the "
            f"host or with --init-only in a privileged init container{way_out}"
        ) from error
    log.info("Set sysctl", extra={"entry": name, "value": value})
