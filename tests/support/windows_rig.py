"""The daemon's loop in kernelspace mode, with the fake HNS to hand."""

from fakes.kernel import FakeKernel
from proxy.net import Family
from tests.support.hns import add_pod, pools, subnets
from tests.support.loop_rig import LoopRig

LOCAL_POD = "10.244.1.5"
SOURCE_VIP = "--source-vip=10.244.1.250"


def bridge(version=None):
    kernel = FakeKernel()
    kernel.hns.release = version or kernel.hns.release
    add_pod(kernel.hns, LOCAL_POD, "fd00:10:244:1::5")
    return kernel


def overlay():
    kernel = FakeKernel()
    kernel.hns.add_network("cbr0", is_overlay=True, subnets=subnets(n2="10.244.2.0/24"))
    add_pod(kernel.hns, LOCAL_POD)
    return kernel


class WindowsRig(LoopRig):
    def __init__(self, *objects, flags=(), kernel=None, families=(Family.IPV4,)):
        flags = "--proxy-mode=kernelspace", "--iptables-min-sync-period=0s", *flags
        super().__init__(*flags, kernel=kernel or bridge(), families=families)
        self.hns = self.kernel.hns
        self.deliver(*objects)

    @property
    def pools(self):
        return pools(self.hns)

    @property
    def errors(self):
        return [str(result.error) for _, result in self.syncs if result.error]

    def balancer(self, listener):
        [found] = [b for b in self.hns.balancers.values() if str(b.listeners[0]) == listener]
        return found

    def failures(self):
        """By verb, kind of load balancer and error."""
        counts = self.syncs[-1][1].statistics()
        return {(name.split("_")[-3], *labels): n for (name, *labels), n in counts.items()}
