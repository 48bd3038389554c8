"""Walking one node of each kind finds what walking them all does."""

import json
import re

import pytest
from msgspec.structs import replace

from proxy.plan import endpoints, service_planner
from proxy.plan.model import Routes
from proxy.plan.service_planner import ServicePlanner
from proxy.settings import Settings
from simulator.diff import output
from simulator.diff.difference import difference
from simulator.inputs import build_cluster, parse
from simulator.running.simulation import Simulation
from simulator.scenarios.format import ALL_MODES
from simulator.verify.output import as_json, as_text
from simulator.verify.verifier import Verifier
from tests.support.random_cluster import RandomCluster


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.fixture(autouse=True)
def _as_in_a_large_cluster(monkeypatch):
    monkeypatch.setattr("simulator.running.fleet._MOST_WHOLE_SERVICES", 0)
    monkeypatch.setattr("simulator.verify.jobs._FEWEST_WORTH_INFERRING", 0)


def made_from(seed, mode):
    return RandomCluster(seed, mode, conflicts=seed % 4 != 3, annotated=seed % 3 == 2, more_nodes=5)


def both_ways(cluster, settings):
    """The failures, once they and the counts have been found the same."""
    inferred, exhaustive = (
        Verifier(cluster, settings, is_exhaustive=each).suite("cluster") for each in (False, True)
    )
    counts, failures = [], []
    for suite in (inferred, exhaustive):
        # A client whose connection is lost has no pin to check, and chance picks its endpoint.
        unpinned = {s for s, each in suite.failures if each.connection.endswith("on returning")}
        counts.append({s: each.checks for s, each in suite.subjects.items() if s not in unpinned})
        # Up to the node's name, since the endpoint that a client is pinned to is up to chance.
        failures.append({(s, re.match(r".*node-\d+", e.connection)[0]) for s, e in suite.failures})
    assert failures[0] == failures[1]
    assert counts[0] == counts[1]
    assert (inferred.inferred > 0, exhaustive.inferred) == (True, 0)
    return failures[0]


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize("seed", seeds(1, 15))
def test_on_random_clusters(mode, seed):
    made = made_from(seed, mode)
    both_ways(made.cluster, made.settings)


def _unmasqueraded(*inputs, decide=service_planner.decide):
    return Routes(*(route._replace(masquerade=False) for route in decide(*inputs)))


def _draining_ones_are_local(candidates, node, node_hints, choose=endpoints.choose_pools):
    local = tuple(each.endpoint for each in candidates if each.endpoint.is_local)
    return replace(choose(candidates, node, node_hints), local=local)


def _one_zone_ignores_hints(ready, node, node_hints, follow=endpoints._follow_hints):
    return ready if node.zone == "b" else follow(ready, node, node_hints)


def _node_hints_ignored(ready, node, node_hints, follow=endpoints._follow_hints):
    return follow(ready, node, False)


# Each shows on some nodes only, and comes with a cluster that has such nodes.
FAULTS = {
    "no hairpins": (ServicePlanner, "_hairpins", lambda *_: ()),
    "no source ranges": (ServicePlanner, "_allowed_sources", lambda _: ()),
    "no affinity": (ServicePlanner, "_can_pin", lambda *_: False),
    "no masquerading": (service_planner, "decide", _unmasqueraded),
    "unready local endpoints": (service_planner, "choose_pools", _draining_ones_are_local),
    "a zone ignores hints": (endpoints, "_follow_hints", _one_zone_ignores_hints),
    "node hints are ignored": (endpoints, "_follow_hints", _node_hints_ignored),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_on_planted_faults(fault, count, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    clusters = (made_from(seed, "nftables") for seed in range(200) if seed % 3 != 2)
    caught = (each for each in clusters if Verifier(each.cluster, each.settings).suite("").failures)
    for _ in range(count):
        made = next(caught)
        assert both_ways(made.cluster, made.settings)


def application(nodes, replicas=2, services=1):
    documents = [
        each
        for name in (f"web-{number}" for number in range(services))
        for labels in [{"app": name}]
        for each in (
            {"kind": "Service", "apiVersion": "v1", "metadata": {"name": name}}
            | {"spec": {"selector": labels, "ports": [{"port": 80}], "type": "NodePort"}},
            {"kind": "Deployment", "apiVersion": "apps/v1", "metadata": {"name": name}}
            | {
                "spec": {
                    "replicas": replicas if name == "web-0" else 2,
                    "selector": {"matchLabels": labels},
                    "template": {
                        "metadata": {"labels": labels},
                        "spec": {"containers": [{"name": "main"}]},
                    },
                }
            },
        )
    ]
    cluster = build_cluster(parse("\n---\n".join(map(json.dumps, documents)), "app.yaml"), nodes)
    return cluster, Settings(cluster_cidrs=cluster.pod_cidrs)


def test_more_nodes_add_no_walks():
    few, many = (Verifier(*application(nodes)).suite("cluster") for nodes in (20, 200))

    assert many.checks > 9 * few.checks
    assert many.checks - many.inferred == few.checks - few.inferred
    [entry] = json.loads(as_json([many]))["suites"]
    assert entry["walked"] + entry["inferred"] == entry["checks"]
    assert f"{entry['walked']} walked, and {many.inferred:,} inferred" in as_text([many])


@pytest.mark.parametrize("number", range(1, 7))
def test_a_node_with_rules_of_its_own_is_never_inferred(number):
    verifier = Verifier(*application(6, replicas=1))
    verifier.simulation.install(f"worker-{number}")

    failures = verifier.suite("cluster").failures

    assert any(each.connection.endswith(f"a pod on worker-{number}") for _, each in failures)


def test_a_failure_that_is_not_followed_up_is_owned_up_to(monkeypatch):
    monkeypatch.setattr(*FAULTS["no masquerading"])
    monkeypatch.setattr("simulator.verify.verifier._MOST_JOBS_AFTER_FAILURES", 0)

    suite = Verifier(*application(20)).suite("cluster")

    assert 0 < suite.suspect < suite.inferred
    assert f"{suite.suspect} of them from one that failed" in as_text([suite])


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize("seed", seeds(1, 15))
def test_a_node_that_learns_of_services_late_treats_packets_the_same(mode, seed):
    made = made_from(seed, mode)
    whole = Simulation(made.cluster, made.settings)
    whole.fleet.room = len(made.cluster.nodes)
    for probe in made.probes(25):
        late = Simulation(made.cluster, made.settings)
        late.fleet.room = 0
        found, wanted = ([replace(e, hops=()) for e in each.trace(probe)] for each in (late, whole))
        assert found == wanted, probe


def test_a_trace_writes_few_rules_on_the_nodes_that_it_only_passes():
    cluster, settings = application(10, replicas=10, services=30)
    simulation = Simulation(cluster, settings)
    probe = simulation.resolver.probe("node/worker-1", "svc/default/web-0:80")

    assert len(simulation.trace(probe)) == 10

    plans = [
        plan for each in simulation.fleet.proxies.values() for plan in each._planner.plans.values()
    ]
    assert len(plans) > 5
    assert sum(len(plan.services) for plan in plans) == 30


def reported(found, *left_out):
    document = json.loads(output.as_json(found))
    entries = ({k: v for k, v in each.items() if k not in left_out} for each in document["changes"])
    return document | {"inferred": None, "changes": sorted(map(json.dumps, entries))}


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize("seed", seeds(1, 15))
def test_diff_reports_the_same_changes(mode, seed, monkeypatch):
    made = made_from(seed, mode)
    before = made.cluster, made.settings
    made.change(1 + seed % 3)
    after = made.cluster, made.settings
    if seed % 5 == 4:
        after = made.cluster, RandomCluster(seed, ALL_MODES[seed % 2], more_nodes=5).settings
    # Which endpoint a client is pinned to is a matter of chance.
    varying = "before", "after", "inferredFrom"
    exhaustive = difference(before, after, is_exhaustive=True)

    for spare in (50_000, 0):
        monkeypatch.setattr("simulator.diff.difference._MOST_ENDINGS_AFTER_CHANGES", spare)
        assert reported(difference(before, after), *varying) == reported(exhaustive, *varying)
    assert exhaustive.inferred == 0


def test_diff_walks_only_what_a_change_can_reach(monkeypatch):
    monkeypatch.setattr("simulator.diff.difference._MOST_ENDINGS_AFTER_CHANGES", 0)
    few, many = (
        difference(application(30, 2, services), application(30, 3, services))
        for services in (2, 20)
    )

    assert many.connections - many.inferred == few.connections - few.inferred
    entries = json.loads(output.as_json(many))["changes"]
    assert len(entries) == many.changed == few.changed
    node_ports = [each for each in entries if each["target"] == "NodePort"]
    assert len({each["to"] for each in node_ports}) == 30
    assert any("inferredFrom" in each for each in node_ports)
    assert f"{many.inferred:,} inferred" in output.as_text(many)
