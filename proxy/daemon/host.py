"""What the daemon asks of its host, and sets there, before it writes a rule."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from proxy.backends.api import Mode, UnsupportedError
from proxy.cluster.node_facts import NodeFacts
from proxy.config.schema import Conntrack
from proxy.conntrack.sysctls import apply_conntrack_sysctls, apply_sysctls
from proxy.daemon.supervisor import FatalError
from proxy.kernel.api import Kernel
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, Transport
from proxy.settings import Settings

log = logging.getLogger(__name__)

_CAP_NET_ADMIN = 12
_PROCESS = Path("/proc/self")


def require_net_admin() -> None:
    try:
        status = (_PROCESS / "status").read_text()
    except OSError as error:
        raise FatalError("kube-proxy-py runs only on Linux, with /proc mounted") from error
    effective = re.findall(r"^CapEff:\s*(\w+)", status, re.MULTILINE)[0]
    if not int(effective, 16) >> _CAP_NET_ADMIN & 1:
        raise FatalError(
            "the NET_ADMIN capability is missing: add it to the container's"
            " securityContext.capabilities, or run as root"
        )


def set_oom_score(adjustment: int) -> None:
    try:
        (_PROCESS / "oom_score_adj").write_text(str(adjustment))
    except OSError as error:
        # Lowering it takes SYS_RESOURCE, and the kubelet sets it for a critical pod anyway.
        log.log(logging.INFO - 2, "Failed to set the OOM score", extra={"err": error})


def set_sysctls(kernel: Kernel, conntrack: Conntrack, of_mode: Mapping[str, int]) -> None:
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
    apply_sysctls(kernel.sysctls, of_mode)


def _load_conntrack(kernel: Kernel) -> None:
    """Its sysctls appear with its module, which nothing may have needed yet on a new node."""
    try:
        kernel.sysctls.read("net.netfilter.nf_conntrack_max")
    except OSError:
        # Any request has the kernel load it. If that fails, so will the sysctls, and say more.
        with suppress(OSError):
            next(kernel.conntrack.flows(Family.IPV4, Transport.UDP, 0), None)


def with_host_addresses(node: NodeFacts, kernel: Kernel) -> NodeFacts:
    found = kernel.links.addresses(without=IPVS_DEVICE)
    return replace(node, host_addresses=tuple(each.address for each in found))


def host_families() -> list[Family]:
    return list(Family) if os.access("/proc/net/if_inet6", os.F_OK) else [Family.IPV4]


def supported_families(
    kernel: Kernel, mode: Mode, settings: Settings, primary: Family, offered: list[Family]
) -> list[Family]:
    """Those of the host's families that the mode can serve, the primary first."""
    supported = []
    for family in sorted(Family, key=lambda each: each is not primary):
        try:
            if family not in offered:
                raise UnsupportedError(f"this kernel has no {family}")
            mode.check_support(kernel, family, settings)
        except (UnsupportedError, OSError) as error:
            if family is primary:
                raise FatalError(
                    f"{settings.mode} mode can't serve {family}, the node's primary family: {error}"
                ) from error
            log.info("Leaving out an IP family", extra={"ipFamily": family, "reason": error})
        else:
            supported.append(family)
    return supported
