"""nftables mode. Services are elements of shared maps, but for those with affinity."""

import errno
from collections.abc import Mapping

from proxy.backends.api import Backend, Mode, UnsupportedError
from proxy.backends.nftables.backend import NftablesBackend, rehearse
from proxy.backends.nftables.counters import read_counts
from proxy.backends.nftables.found_frontends import FrontendSets, udp_frontends
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.api import Kernel
from proxy.kernel.nftables.api import DeleteTable, TableId
from proxy.net import Family
from proxy.plan.capabilities import Capabilities, Extra
from proxy.plan.model import Place, Plan
from proxy.settings import Settings

_OLDEST_KERNEL = (5, 13)
# How a kernel says that it has no nf_tables, or none for a family.
_ABSENT = (errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT, errno.EOPNOTSUPP, errno.EINVAL)


def _check_support(kernel: Kernel, family: Family, settings: Settings) -> None:
    if kernel.sysctls.kernel_release() < _OLDEST_KERNEL and settings.check_kernel_version:
        raise UnsupportedError("nftables mode needs Linux 5.13 or later")
    try:
        # A table that isn't there is the cheapest question that only nf_tables can answer.
        kernel.nftables.read(TableId(family, f"{TABLE_NAME}-probe"))
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        raise UnsupportedError(f"this kernel has no nftables for {family}") from error


def _create(kernel: Kernel, family: Family, settings: Settings) -> Backend:
    return NftablesBackend(kernel.nftables, family)


def _sysctls(kernel: Kernel, plan: Plan, settings: Settings) -> Mapping[str, int]:
    return {}


def _clean_up(kernel: Kernel, family: Family, settings: Settings, heir: str | None) -> list[str]:
    if heir == "nftables":
        return []
    try:
        kernel.nftables.commit(TableId(family, TABLE_NAME), [DeleteTable()])
    except OSError as error:
        if error.errno not in (errno.ENOENT, *_ABSENT):
            raise
    return []


def _udp_frontends(kernel: Kernel, family: Family, heir: str | None) -> set[Place]:
    if heir == "nftables":
        return set()
    return udp_frontends(kernel.nftables.read(TableId(family, TABLE_NAME), FrontendSets()), family)


MODE = Mode(
    capabilities=Capabilities(
        node_ports_on_primary_by_default=True, pins_by_rules=True, extras=frozenset(Extra)
    ),
    check_support=_check_support,
    create=_create,
    sysctls=_sysctls,
    clean_up=_clean_up,
    rehearse=rehearse,
    read_counts=read_counts,
    udp_frontends=_udp_frontends,
)
