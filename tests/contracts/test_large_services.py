"""One Service that is far larger than the rest, in every mode."""

import socket

import pytest

from proxy.backends import load_mode
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family, Transport, parse_address
from proxy.settings import Settings
from tests.support.ipvs import with_loopback
from tests.support.lone_node import LoneNode, client_address
from tests.support.planning import changes, endpoints, planner, service

SHAPES = {"5,000 endpoints": (1, 5000), "100 ports": (100, 5)}
IN_THE_VM = [pytest.mark.root, pytest.mark.full_kernel, pytest.mark.slow]


def slices(ports, hosts):
    addresses = [f"10.244.{2 + n // 250}.{1 + n % 250}" for n in hosts]
    return [
        endpoints("big", *addresses[start : start + 1000], name=f"big-{start}", ports=ports)
        for start in range(0, len(addresses), 1000)
    ]


def program(kernel, mode_name, shape, affinity):
    port_count, size = SHAPES[shape]
    ports = [{"name": f"p{n}", "port": 1000 + n, "nodePort": 30000 + n} for n in range(port_count)]
    big = service("big", "10.96.0.1", ports=ports, type="NodePort", sessionAffinity=affinity)
    mode = load_mode(mode_name)
    planning = planner(big, *slices(ports, range(size)), capabilities=mode.capabilities)
    plan = planning.plans[Family.IPV4]
    backend, restarted = (mode.create(kernel, Family.IPV4, Settings(mode=mode_name)) for _ in "12")
    assert backend.reconcile(plan)
    update = planning.update(changes(*slices(ports, range(1, size))))
    backend.apply(plan, update.changed[Family.IPV4])
    pools = [len(port.cluster_pool) for port in plan.services["ns/big"].ports]
    assert pools == [size - 1] * port_count
    assert not backend.reconcile(plan)
    backend.apply(plan, planning.update(changes(deleted=[big])).changed[Family.IPV4])
    assert not restarted.reconcile(plan)


@pytest.mark.parametrize("affinity", ["None", pytest.param("ClientIP", marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", SHAPES)
class TestItIsProgrammedChangedAndRemoved:
    @pytest.mark.root
    @pytest.mark.parametrize("mode", ["nftables", "iptables"])
    def test_by_rules(self, linux, mode, shape, affinity):
        program(linux, mode, shape, affinity)

    @pytest.mark.parametrize(
        "full_kernel", ["fake", pytest.param("linux", marks=IN_THE_VM)], indirect=True
    )
    def test_by_ipvs(self, full_kernel, shape, affinity):
        program(with_loopback(full_kernel), "ipvs", shape, affinity)


@pytest.mark.root
@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_many_source_ranges_let_in_only_their_clients(linux, mode):
    node, allowed, stranger = LoneNode(mode), 0, 1
    ranges = [f"{client_address(2 * n)}/32" for n in range(100)]
    lb = service("lb", "10.96.9.9", ingress=["203.0.113.9"], loadBalancerSourceRanges=ranges)
    node.rig.deliver(lb, endpoints("lb", "10.244.2.1"))
    assert node.endpoints_met(allowed, "203.0.113.9", times=1) == {"10.244.2.1"}
    assert is_dropped(stranger)
    node.rig.deliver(endpoints("lb"))
    node.rig.run_for(2)
    with pytest.raises(ConnectionRefusedError):
        node.endpoints_met(allowed, "203.0.113.9")
    assert is_dropped(stranger)


def is_dropped(client):
    """Untranslated and not dropped, its SYN would leave by the default route, and be tracked."""
    source = client_address(client)
    with pytest.raises(TimeoutError):
        socket.create_connection(("203.0.113.9", 80), 0.2, (source, 0))
    flows = LinuxKernel().conntrack.flows(Family.IPV4, Transport.TCP, 80)
    return all(flow.original.source != parse_address(source) for flow in flows)
