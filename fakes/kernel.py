"""One network namespace's kernel, in memory."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from fakes.clock import FakeClock
from fakes.faults import Faults

if TYPE_CHECKING:
    from fakes.conntrack import FakeConntrack
    from fakes.hns import FakeHns
    from fakes.ipset import FakeIpsets
    from fakes.iptables import FakeIptables
    from fakes.ipvs import FakeIpvs
    from fakes.links import FakeLinks
    from fakes.nftables import FakeNftables
    from fakes.sysctl import FakeSysctls


class FakeKernel:
    """Each part loads when it is first used."""

    def __init__(self, clock: FakeClock | None = None) -> None:
        self.clock = clock or FakeClock()
        self.faults = Faults()

    @cached_property
    def nftables(self) -> FakeNftables:
        from fakes.nftables import FakeNftables

        return FakeNftables(self.faults, self.clock)

    @cached_property
    def iptables(self) -> FakeIptables:
        from fakes.iptables import FakeIptables

        return FakeIptables(self.faults, self.ipsets)

    @cached_property
    def ipsets(self) -> FakeIpsets:
        from fakes.ipset import FakeIpsets

        return FakeIpsets(self.faults)

    @cached_property
    def ipvs(self) -> FakeIpvs:
        from fakes.ipvs import FakeIpvs

        return FakeIpvs(self.faults, self.clock, self.sysctls, self.conntrack)

    @cached_property
    def links(self) -> FakeLinks:
        from fakes.links import FakeLinks

        return FakeLinks(self.faults)

    @cached_property
    def conntrack(self) -> FakeConntrack:
        from fakes.conntrack import FakeConntrack

        return FakeConntrack(self.faults, self.clock)

    @cached_property
    def sysctls(self) -> FakeSysctls:
        from fakes.sysctl import FakeSysctls

        return FakeSysctls(self.faults)

    @cached_property
    def hns(self) -> FakeHns:
        from fakes.hns import FakeHns

        return FakeHns(self.faults)
