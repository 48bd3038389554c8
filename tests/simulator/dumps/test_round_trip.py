"""What `rules` prints loads back to the state that it was printed from."""

import pytest

from simulator.dumps.reader import parse_dump
from simulator.dumps.simulation import simulate_dumps
from simulator.running.simulation import Simulation
from simulator.walk.engines import engines_of
from tests.support.dumps import endings
from tests.support.random_cluster import RandomCluster

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 60))]


def printed(kernel):
    listings = (each for engine in engines_of(kernel).values() for each in engine.listings(kernel))
    return {each.tool: each.text for each in listings}


def state(kernel):
    tables = {
        name: (table.chains, table.elements, {n: s.is_dynamic for n, s in table.sets.items()})
        for name, table in kernel.nftables.tables.items()
    }
    servers = {key: (each.settings, each.servers) for key, each in kernel.ipvs.services.items()}
    sets = kernel.ipsets
    return tables, servers, {n: (sets.describe(n), sets.entries(n)) for n in sets.names()}


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize("seed", SEEDS)
def test_rules_load_back_to_the_same_state_and_outcomes(mode, seed):
    world = RandomCluster(seed, mode, protocols=("TCP", "UDP", "SCTP"))
    original = Simulation(world.cluster, world.settings)
    dumps = {}
    for node in world.cluster.nodes:
        texts = printed(original.kernel(node))
        dumps[node] = parse_dump(texts)
        assert state(dumps[node].kernel) == state(original.kernel(node))
    loaded = simulate_dumps(world.cluster, world.settings, dumps)
    loaded.network.trusts_sockets = False
    for node in world.cluster.nodes:
        assert printed(loaded.kernel(node)) == printed(original.kernel(node))
    for probe in world.probes(25):
        assert endings(loaded.trace(probe)) == endings(original.trace(probe)), probe


@pytest.mark.parametrize("seed", SEEDS)
def test_annotated_rules_load_back_in_other_words_to_the_same_outcomes(seed):
    world = RandomCluster(seed, annotated=True)
    original = Simulation(world.cluster, world.settings)
    dumps = {node: parse_dump(printed(original.kernel(node))) for node in world.cluster.nodes}
    loaded = simulate_dumps(world.cluster, world.settings, dumps)
    loaded.network.trusts_sockets = False
    for probe in world.probes(50):
        assert endings(loaded.trace(probe)) == endings(original.trace(probe)), probe
