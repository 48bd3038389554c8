"""The map's shortcuts give what a walk of every connection gives."""

from statistics import fmean

import pytest
from msgspec.structs import replace

from simulator.model.outcome import Probe, Sender, Verdict
from simulator.policy.plugin import Plugin
from simulator.reach.chart import draw_chart
from simulator.reach.outside import outside_clients, outside_probes
from simulator.reach.surveyor import Reach, Surveyor
from simulator.running.simulation import Simulation
from simulator.verify.oracle.catalog import Kind
from tests.support.policies import guarded_services, guarded_workloads

MODES = ("nftables", "iptables", "ipvs")


def seeds(quick, all_of_them):
    marks = [[pytest.mark.slow] * (seed >= quick) for seed in range(all_of_them)]
    return [pytest.param(seed, marks=each) for seed, each in enumerate(marks)]


def probes_from(pod, target):
    inner = [(f.address, f.port) for f in target.frontends if f.kind is Kind.CLUSTER_IP]
    return [
        Probe(Sender(pod.key), address, port, target.protocol)
        for address, port in (*inner, *target.sockets)
        if len(address) in map(len, pod.addresses)
    ]


def walked(simulation, groups):
    """For each group of probes the share that is delivered, and all their caveats."""
    shares, caveats = [], set()
    for probes in groups:
        outcomes = [outcome for probe in probes for outcome in simulation.trace(probe)]
        delivered = sum(each.probability for each in outcomes if each.verdict is Verdict.DELIVERED)
        shares.append(delivered / len(probes) if probes else 0)
        caveats.update(caveat for each in outcomes for caveat in each.caveats)
    return shares, caveats


def assert_agreement(cluster, settings):
    simulation = Simulation(cluster, settings, network_policy=True)
    surveyor = Surveyor(cluster, settings, Plugin(cluster))
    catalog, chart = surveyor.catalog, draw_chart(surveyor)
    for row in chart.rows:
        for target, access in zip(chart.targets, row.accesses, strict=True):
            if row.client.pods:
                groups = [probes_from(pod, target) for pod in row.client.pods]
            else:
                clients = outside_clients(cluster, catalog, surveyor.plugin, target)
                groups = [list(outside_probes(catalog, target, each)) for each in clients]
                groups = list(filter(None, groups)) or [[]]
            shares, caveats = walked(simulation, groups)
            cell = f"{row.client} -> {target}: {access}"
            share = fmean(shares) if row.client.pods else max(shares)
            assert access.share == pytest.approx(share, abs=1e-4), cell
            assert (access.reach is Reach.WHOLLY) == (min(shares) > 0.9999), cell
            assert (access.reach is Reach.NOT_AT_ALL) == (max(shares) == 0), cell
            # The map asks policy nothing about a connection that the proxy fails anyway.
            is_proxy_blameless = all(each.endswith("allows it") for each in access.reasons)
            assert set(access.caveats) == caveats or not is_proxy_blameless, cell


@pytest.mark.parametrize("seed", seeds(15, 300))
def test_with_every_service_feature(seed):
    world = guarded_services(seed, MODES[seed % 3])
    assert_agreement(world.cluster, world.settings)


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_with_annotations(seed):
    world = guarded_services(seed, MODES[seed % 3] if seed % 2 else "nftables", annotated=True)
    services = world.cluster.services
    # Under a hash the map has the shares of all clients, and a walk has one client's endpoint.
    for key, service in services.items():
        notes = replace(service.metadata.annotations, balance=None)
        services[key] = replace(service, metadata=replace(service.metadata, annotations=notes))
    assert_agreement(world.cluster, world.settings)


@pytest.mark.parametrize("seed", seeds(9, 300))
def test_with_workloads_in_several_namespaces(seed):
    assert_agreement(*guarded_workloads(seed, MODES[seed % 3]))
