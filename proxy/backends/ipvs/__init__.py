"""IPVS mode. IPVS picks the endpoint; a few iptables rules over ipsets masquerade and refuse."""

from collections.abc import Mapping

from proxy.backends.api import Backend, Mode
from proxy.backends.ipvs.backend import IpvsBackend
from proxy.backends.ipvs.clean_up import clean_up
from proxy.backends.ipvs.support import check_support
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.plan.capabilities import Capabilities, Extra
from proxy.plan.model import Plan
from proxy.settings import Settings


def _create(kernel: Kernel, family: Family, settings: Settings) -> Backend:
    return IpvsBackend(kernel, family, settings.ipvs)


def _sysctls(kernel: Kernel, plan: Plan, settings: Settings) -> Mapping[str, int]:
    wanted = {
        "net.ipv4.ip_forward": 1,
        # These serve both families. Masquerading needs conntrack to follow IPVS's connections.
        "net.ipv4.vs.conntrack": 1,
        # A flow whose server has gone, or a client pinned to one that drains, is scheduled anew.
        "net.ipv4.vs.expire_nodest_conn": 1,
        "net.ipv4.vs.expire_quiescent_template": 1,
    }
    if (4, 1) <= kernel.sysctls.kernel_release() < (5, 9):
        # These kernels otherwise drop the first SYN of a connection that reuses a port.
        wanted["net.ipv4.vs.conn_reuse_mode"] = 0
    if settings.ipvs.strict_arp:
        wanted |= {"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2}
    return wanted


MODE = Mode(
    capabilities=Capabilities(
        pools_by_source=False,
        wildcard_node_ports=False,
        hairpins_for_all=False,
        extras=frozenset({Extra.LOCAL_FALLBACK}),
    ),
    check_support=check_support,
    create=_create,
    sysctls=_sysctls,
    clean_up=clean_up,
)
