"""Runs IPVS: it hands requests to real servers, and makes their replies the virtual server's."""

from collections.abc import Iterator

from fakes.kernel import FakeKernel
from proxy.kernel.ipvs.text import format_real_server, format_virtual_server
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.kernel.nftables.api import Hook
from proxy.net import Cidr, Family
from simulator.walk.engines import Handler, Listing
from simulator.walk.engines.ipvs.balancer import Balancer


def handlers(kernel: FakeKernel, family: Family) -> list[Handler]:
    if not kernel.ipvs.services:
        return []
    balancer = Balancer(kernel)
    # At input, IPVS comes after the filter table. At output, it comes before.
    return [
        Handler(Hook.INPUT, 98, balancer.reply),
        Handler(Hook.INPUT, 99, balancer.request),
        Handler(Hook.FORWARD, 100, balancer.reply),
        Handler(Hook.OUTPUT, -99, balancer.reply),
        Handler(Hook.OUTPUT, -98, balancer.request),
    ]


def listings(kernel: FakeKernel) -> Iterator[Listing]:
    lines = []
    for service in kernel.ipvs.services.values():
        lines.append(format_virtual_server(service.settings))
        lines += map(format_real_server, service.servers.values())
    if lines:
        yield Listing("ipvsadm-restore", "\n".join(lines) + "\n")
    if kernel.links.exists(IPVS_DEVICE):
        lines = [f"link add {IPVS_DEVICE} type dummy"] + [
            f"address add {Cidr.host(address)} dev {IPVS_DEVICE}"
            for family in Family
            for address in kernel.links.bound(IPVS_DEVICE, family)
        ]
        yield Listing("ip -batch", "\n".join(lines) + "\n")
