"""On random clusters, the simulator predicts exactly the endings that the real kernel gives.

The planner and backend run in this process, in each node's namespace, with no API server.
Each cluster is probed after its first sync, and again after a round of changes.
"""

from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from e2e.lab.network import Network
from e2e.lab.parity import compare
from proxy.backends.nftables.sets import STICKY_PINS
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family, family_of, format_address
from simulator.node_proxy import NodeProxy, changes_between
from simulator.simulation import Simulation
from tests.support.random_cluster import RandomCluster

CLUSTERS = 200
CLUSTERS_IN_CI = {"nftables": 8, "iptables": 5, "ipvs": 2}
PROBES_EACH_TIME = 40


def cases():
    for mode, quick in CLUSTERS_IN_CI.items():
        for seed in range(CLUSTERS):
            marks = [pytest.mark.slow] if seed >= quick else []
            marks += [pytest.mark.full_kernel] if mode == "ipvs" else []
            yield pytest.param(mode, seed, marks=marks, id=f"{mode}-{seed}")


@pytest.mark.parametrize(("mode", "seed"), list(cases()))
def test_the_simulator_agrees_with_the_kernel(mode, seed, record_property):
    world = RandomCluster(seed, mode)
    simulation = Simulation(world.cluster, world.settings)
    with closing(Network(world.cluster)) as network:
        proxies = {}
        for name, host in network.nodes.items():
            with host.entered():
                proxies[name] = NodeProxy(name, LinuxKernel(), world.cluster, world.settings)
        comparisons = check(world, simulation, network)

        before = world.cluster
        world.change()
        # The simulator starts afresh, so a change that the backend applies wrongly shows up too.
        simulation = Simulation(world.cluster, world.settings)
        network.update(world.cluster)
        for name, proxy in proxies.items():
            with network.nodes[name].entered():
                proxy.sync(world.cluster, changes_between(before, world.cluster))
        comparisons += check(world, simulation, network)
    record_property("probes", len(comparisons))
    record_property("connections", sum(each.tries for each in comparisons))


def check(world, simulation, network):
    predicted = {probe: simulation.trace(probe) for probe in world.probes(PROBES_EACH_TIME)}
    sticky = {
        probe: outcomes
        for probe, outcomes in predicted.items()
        if len(outcomes) > 1 and may_have_affinity(world.cluster, probe)
    }
    plain = compare(network, {p: outcomes for p, outcomes in predicted.items() if p not in sticky})
    if world.settings.mode == "ipvs":
        # Nothing makes IPVS forget a client, so only the ending that each one meets is checked.
        pinned = compare(network, sticky)
        wrong = [each for each in pinned if not each.seen <= each.predicted.keys()]
    else:
        pinned = compare(network, sticky, partial(forget_clients, network, world.settings.mode))
        wrong = [each for each in pinned if not each.agrees]
    wrong += [each for each in plain if not each.agrees]
    assert not wrong, "\n".join(map(str, [world.settings, *wrong]))
    return plain + pinned


def may_have_affinity(cluster, probe):
    for service in cluster.services.values():
        spec = service.spec
        ingress = [each.ip for each in service.status.load_balancer.ingress]
        is_listed = format_address(probe.address) in (
            *spec.cluster_ips,
            *spec.external_ips,
            *ingress,
        )
        if spec.session_affinity == "ClientIP" and any(
            probe.port == port.node_port or (is_listed and probe.port == port.port)
            for port in spec.ports
        ):
            return True
    return False


def forget_clients(network, mode):
    for name, host in network.nodes.items():
        if mode == "nftables":
            tables = [
                "ip" if family_of(ip) is Family.IPV4 else "ip6" for ip in network.facts[name].ips
            ]
            host.run("nft", ";".join(f"flush map {t} kube-proxy {STICKY_PINS}" for t in tables))
        else:
            with host.entered():
                for clients in Path("/proc/thread-self/net/xt_recent").glob("*"):
                    clients.write_text("/")
