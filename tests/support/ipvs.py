"""Short ways to run IPVS mode on a kernel, and to read what it left there."""

import subprocess

from fakes.kernel import FakeKernel
from proxy.backends.ipvs import MODE
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, format_address, format_host_port
from proxy.settings import IpvsSettings, Settings
from tests.support import iptables, planning


class Proxy:
    """One family's backend with its planner. Making one is its first sync."""

    def __init__(self, kernel, *objects, family=Family.IPV4, ipvs=None, **settings):
        self.family = family
        self.settings = Settings(mode="ipvs", ipvs=IpvsSettings(**ipvs or {}))
        self.planner = planning.planner(*objects, capabilities=MODE.capabilities, **settings)
        self.plan = self.planner.plans[family]
        self.backend = MODE.create(kernel, family, self.settings)
        self.differed = self.backend.reconcile(self.plan)

    def change(self, *objects, deleted=(), node=None):
        update = self.planner.update(planning.changes(*objects, deleted=deleted), node)
        self.backend.apply(self.plan, update.changed[self.family])


def with_loopback(kernel):
    """Until `lo` is up no address has a type, and IPVS refuses every real server."""
    if not isinstance(kernel, FakeKernel):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return kernel


def weights(kernel):
    """Each virtual server's real servers, all as text, with their weights."""
    return {
        str(virtual.listener): {
            format_host_port(real.address, real.port): real.weight
            for real in kernel.ipvs.real_servers(virtual.listener)
        }
        for virtual in kernel.ipvs.virtual_servers()
    }


def bound(kernel):
    held = kernel.links.addresses()
    return {format_address(each.address) for each in held if each.interface == IPVS_DEVICE}


def state(kernel):
    """All that IPVS mode writes, leaving out the kinds of which there is nothing."""
    found = {
        "virtual servers": set(kernel.ipvs.virtual_servers()),
        "real servers": weights(kernel),
        "device": kernel.links.exists(IPVS_DEVICE),
        "addresses": bound(kernel),
        "sets": {name: set(kernel.ipsets.entries(name)) for name in kernel.ipsets.names()},
        **{family: iptables.contents(kernel.iptables, family) for family in Family},
    }
    return {kind: value for kind, value in found.items() if value}
