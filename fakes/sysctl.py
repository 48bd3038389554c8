"""Kernel parameters in memory, starting from Linux's defaults."""

import errno

from fakes.faults import Faults, refusal
from proxy.kernel.sysctl.api import CONNTRACK_HASH_SIZE

_DEFAULTS = {
    CONNTRACK_HASH_SIZE: 16384,
    "net.ipv4.conf.all.arp_announce": 0,
    "net.ipv4.conf.all.arp_ignore": 0,
    "net.ipv4.conf.all.route_localnet": 0,
    "net.ipv4.ip_forward": 0,
    "net.ipv4.vs.conn_reuse_mode": 1,
    "net.ipv4.vs.conntrack": 0,
    "net.ipv4.vs.expire_nodest_conn": 0,
    "net.ipv4.vs.expire_quiescent_template": 0,
    "net.ipv6.conf.all.disable_ipv6": 0,
    "net.ipv6.conf.all.forwarding": 0,
    "net.netfilter.nf_conntrack_max": 65536,
    "net.netfilter.nf_conntrack_tcp_be_liberal": 0,
    "net.netfilter.nf_conntrack_tcp_timeout_close_wait": 60,
    "net.netfilter.nf_conntrack_tcp_timeout_established": 432000,
    "net.netfilter.nf_conntrack_udp_timeout": 30,
    "net.netfilter.nf_conntrack_udp_timeout_stream": 120,
}


class FakeSysctls:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self.values = dict(_DEFAULTS)
        self.is_read_only = False
        self.release = (6, 12)

    def read(self, name: str) -> int:
        if name not in self.values:
            raise refusal(errno.ENOENT, name)
        return self.values[name]

    def write(self, name: str, value: int) -> None:
        self._faults.check("sysctl")
        self.read(name)
        if self.is_read_only:
            raise refusal(errno.EROFS, name)
        self.values[name] = value

    def kernel_release(self) -> tuple[int, int]:
        return self.release
