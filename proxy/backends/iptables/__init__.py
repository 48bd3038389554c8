"""iptables mode. Trees of chains keep a new connection's cost logarithmic in the Services."""

import errno
from collections.abc import Mapping
from contextlib import suppress

from proxy.backends import xtables
from proxy.backends.api import Backend, Mode, UnsupportedError
from proxy.backends.iptables.backend import COUNTER_METRICS, IptablesBackend, rehearse
from proxy.kernel.api import Kernel
from proxy.kernel.iptables.api import NAT
from proxy.net import Family
from proxy.plan.capabilities import Capabilities, Extra
from proxy.plan.model import Plan
from proxy.settings import Settings


def _check_support(kernel: Kernel, family: Family, settings: Settings) -> None:
    try:
        kernel.iptables.check(family, NAT)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EOPNOTSUPP):
            raise
        raise UnsupportedError(f"no iptables for {family}: {error.strerror}") from error


def _create(kernel: Kernel, family: Family, settings: Settings) -> Backend:
    return IptablesBackend(kernel, family)


def _sysctls(kernel: Kernel, plan: Plan, settings: Settings) -> Mapping[str, int]:
    return {"net.ipv4.conf.all.route_localnet": 1} if plan.node.loopback_node_ports else {}


def _clean_up(kernel: Kernel, family: Family, settings: Settings, heir: str | None) -> list[str]:
    warnings = xtables.remove_chains(kernel, family, heir)
    for counter in COUNTER_METRICS if heir != "iptables" else ():
        with suppress(OSError):  # It is gone, or the other family's rules still use it.
            kernel.iptables.delete_counter(counter)
    return warnings


MODE = Mode(
    capabilities=Capabilities(
        loopback_node_ports=True, pins_by_rules=True, extras=frozenset({Extra.LOCAL_FALLBACK})
    ),
    check_support=_check_support,
    create=_create,
    sysctls=_sysctls,
    clean_up=_clean_up,
    rehearse=rehearse,
    udp_frontends=xtables.udp_frontends,
)
