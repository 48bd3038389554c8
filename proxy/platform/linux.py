"""The daemon on Linux. Any system can import this, since each method loads what it needs."""

from __future__ import annotations

import logging
import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.config.schema import DEFAULT_MODE, Conntrack, KubeProxyConfiguration
from proxy.conntrack.sysctls import apply_conntrack_sysctls
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family, Transport

if TYPE_CHECKING:
    from proxy.config.options import Options
    from proxy.kernel.api import Kernel
    from proxy.platform.api import Lock, Spawn

log = logging.getLogger(__name__)

_CAP_NET_ADMIN = 12
_PROCESS = Path("/proc/self")
_ENOUGH_DESCRIPTORS = 2**20


class Linux:
    name = "linux"
    default_mode = DEFAULT_MODE
    stop_signals: Sequence[int] = (signal.SIGTERM, signal.SIGINT)
    tracks_flows = True

    def open_kernel(self, beside: Kernel | None = None) -> Kernel:
        return LinuxKernel(beside)

    def families(self) -> list[Family]:
        return list(Family) if os.access("/proc/net/if_inet6", os.F_OK) else [Family.IPV4]

    def require_privileges(self) -> None:
        try:
            status = (_PROCESS / "status").read_text()
        except OSError as error:
            raise OSError(
                "kube-proxy-py runs only on Linux, with /proc mounted, or Windows"
            ) from error
        effective = re.findall(r"^CapEff:\s*(\w+)", status, re.MULTILINE)[0]
        if not int(effective, 16) >> _CAP_NET_ADMIN & 1:
            raise PermissionError(
                "the NET_ADMIN capability is missing: add it to the container's"
                " securityContext.capabilities, or run as root"
            )

    def prepare(self, options: Options, spawn: Spawn) -> None:
        """Linux can be programmed at once."""

    def open_lock(self, kernel: Kernel) -> Lock:
        from proxy.platform.linux_lock import LinuxLock

        return LinuxLock(kernel)

    def set_limits(self, kernel: Kernel, config: KubeProxyConfiguration) -> None:
        size_conntrack(kernel, config.conntrack)
        _set_oom_score(config.oom_score_adj)
        _allow_many_descriptors()


def size_conntrack(kernel: Kernel, conntrack: Conntrack) -> None:
    _load_conntrack(kernel)
    apply_conntrack_sysctls(
        kernel.sysctls,
        conntrack.max_per_core,
        conntrack.min,
        tcp_established=int(conntrack.tcp_established_timeout),
        tcp_close_wait=int(conntrack.tcp_close_wait_timeout),
        tcp_be_liberal=conntrack.tcp_be_liberal,
        udp=int(conntrack.udp_timeout),
        udp_stream=int(conntrack.udp_stream_timeout),
    )


def _load_conntrack(kernel: Kernel) -> None:
    """Its sysctls appear with its module, which nothing may have needed yet on a new node."""
    try:
        kernel.sysctls.read("net.netfilter.nf_conntrack_max")
    except OSError:
        # Any request has the kernel load it. If that fails, so will the sysctls, and say more.
        with suppress(OSError):
            next(kernel.conntrack.flows(Family.IPV4, Transport.UDP, 0), None)


def _set_oom_score(adjustment: int) -> None:
    try:
        (_PROCESS / "oom_score_adj").write_text(str(adjustment))
    except OSError as error:
        # Lowering it takes SYS_RESOURCE, and the kubelet sets it for a critical pod anyway.
        log.log(logging.INFO - 2, "Failed to set the OOM score", extra={"err": error})


def _allow_many_descriptors() -> None:
    """Each health check port takes one, and a cluster may have thousands."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
