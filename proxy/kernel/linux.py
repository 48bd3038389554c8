"""The running kernel. Each part loads when first used, so a mode pays only for its own."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proxy.kernel.api import Kernel
    from proxy.kernel.conntrack.api import Conntrack
    from proxy.kernel.hns.api import Hns
    from proxy.kernel.ipset.api import Ipsets
    from proxy.kernel.iptables.api import Iptables
    from proxy.kernel.ipvs.api import Ipvs
    from proxy.kernel.links.api import Links
    from proxy.kernel.nftables.api import Nftables
    from proxy.kernel.sysctl.api import Sysctls


class LinuxKernel:
    """For one thread, since netlink sockets can't be shared."""

    def __init__(self, beside: Kernel | None = None) -> None:
        """`beside` is another thread's, whose choice of iptables variant this one follows."""
        self._beside = beside

    @cached_property
    def nftables(self) -> Nftables:
        from proxy.kernel.nftables.linux import LinuxNftables

        return LinuxNftables()

    @cached_property
    def iptables(self) -> Iptables:
        from proxy.kernel.iptables.linux import LinuxIptables

        return self._beside.iptables if self._beside else LinuxIptables()

    @cached_property
    def ipsets(self) -> Ipsets:
        from proxy.kernel.ipset.linux import LinuxIpsets

        return LinuxIpsets()

    @cached_property
    def ipvs(self) -> Ipvs:
        from proxy.kernel.ipvs.linux import LinuxIpvs

        return LinuxIpvs()

    @cached_property
    def links(self) -> Links:
        from proxy.kernel.links.linux import LinuxLinks

        return LinuxLinks()

    @cached_property
    def conntrack(self) -> Conntrack:
        from proxy.kernel.conntrack.linux import LinuxConntrack

        return LinuxConntrack()

    @cached_property
    def sysctls(self) -> Sysctls:
        from proxy.kernel.sysctl.linux import LinuxSysctls

        return LinuxSysctls()

    @property
    def hns(self) -> Hns:
        raise OSError("only Windows has HNS")
