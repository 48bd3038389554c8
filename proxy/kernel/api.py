"""One network namespace's kernel, as its parts. A part that refuses a call raises OSError."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from proxy.kernel.conntrack.api import Conntrack
    from proxy.kernel.hns.api import Hns
    from proxy.kernel.ipset.api import Ipsets
    from proxy.kernel.iptables.api import Iptables
    from proxy.kernel.ipvs.api import Ipvs
    from proxy.kernel.links.api import Links
    from proxy.kernel.nftables.api import Nftables
    from proxy.kernel.sysctl.api import Sysctls


class Kernel(Protocol):
    @property
    def nftables(self) -> Nftables: ...

    @property
    def iptables(self) -> Iptables: ...

    @property
    def ipsets(self) -> Ipsets: ...

    @property
    def ipvs(self) -> Ipvs: ...

    @property
    def links(self) -> Links: ...

    @property
    def conntrack(self) -> Conntrack: ...

    @property
    def sysctls(self) -> Sysctls: ...

    @property
    def hns(self) -> Hns: ...
