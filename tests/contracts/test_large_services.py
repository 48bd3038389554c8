"""One Service that is far larger than the rest, in every mode."""

import pytest

from proxy.backends import load_mode
from proxy.net import Family
from proxy.settings import Settings
from tests.support.ipvs import with_loopback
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
