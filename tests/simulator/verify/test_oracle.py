import pytest
from msgspec.structs import replace

from simulator.scenarios.format import ALL_MODES
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.verify.cases import Source
from simulator.verify.verifier import Verifier
from tests.support.random_cluster import RandomCluster
from tests.support.scenarios import scenario, web


def disagreements(cluster, settings):
    suite = Verifier(cluster, settings).suite("cluster")
    assert suite.checks
    # That cuts a node off, as it would on real nodes.
    if any(doubt.code == "node-address-taken" for doubt in suite.warnings):
        return []
    return [f"{subject}: {failure}" for subject, failure in suite.failures]


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 200))]
)
def test_the_rules_agree_with_the_oracle_on_random_clusters(mode, seed):
    made = RandomCluster(seed, mode, ("TCP", "UDP", "SCTP"))

    assert disagreements(made.cluster, made.settings) == []


@pytest.mark.parametrize(
    ("mode", "seed"),
    [
        pytest.param(
            mode, seed, marks=[pytest.mark.slow] * (seed >= (4 if mode == "nftables" else 1))
        )
        for mode in ALL_MODES
        for seed in range(200)
    ],
)
def test_they_agree_on_annotated_services(mode, seed):
    made = RandomCluster(seed, mode, ("TCP", "UDP", "SCTP"), annotated=True)

    assert disagreements(made.cluster, made.settings) == []


@pytest.mark.parametrize("mode", ALL_MODES)
def test_they_agree_on_hints_and_terminating_endpoints(mode):
    [path] = [path for path in builtin_scenarios() if path.stem == "endpoints"]
    story = load_scenario(path)

    assert disagreements(story.cluster, story.options.settings(mode)) == []


@pytest.mark.parametrize("mode", ALL_MODES)
def test_they_agree_that_only_unicast_addresses_are_served(mode):
    addresses = ["0.0.0.0", "127.0.0.1", "239.1.1.1", "255.255.255.255", "198.51.100.1"]
    status = {"loadBalancer": {"ingress": [{"ip": each} for each in addresses]}}
    story = scenario(objects=[web() | {"status": status}])

    suite = Verifier(story.cluster, story.options.settings(mode)).suite("cluster")

    assert suite.failures == []
    assert [doubt.code for doubt in suite.warnings] == ["skipped-address"] * 4


@pytest.mark.parametrize("scheduler", ["lc", "sh", "mh"])
def test_any_ipvs_scheduler_passes(scheduler):
    story = scenario(
        flags=[f"--ipvs-scheduler={scheduler}"],
        objects=[web(), web("sticky", sessionAffinity="ClientIP")],
        endpoints={"web": ["web-1", "web-2"], "sticky": ["web-1", "web-2"]},
    )

    assert disagreements(story.cluster, story.options.settings("ipvs")) == []


def test_affinity_is_judged_rightly_when_source_ports_come_round_again(monkeypatch):
    monkeypatch.setattr("simulator.running.simulation._EPHEMERAL_PORTS", range(40000, 40001))
    story = scenario(objects=[web(sessionAffinity="ClientIP")])

    assert disagreements(story.cluster, story.options.settings("nftables")) == []


def test_every_frontend_is_tried_from_every_class_of_source_on_every_node():
    service = web(externalIPs=["198.51.100.1"], loadBalancerSourceRanges=["203.0.113.0/28"])
    story = scenario(objects=[service])

    checks = Verifier(story.cluster, story.options.settings("nftables")).check()

    tried = {(case.target, case.source, case.node) for case, _ in checks}
    assert tried >= {
        (target, source, node)
        for target in ("ClusterIP", "NodePort", "externalIP", "load balancer IP")
        for source in (Source.POD, Source.NODE, Source.OUTSIDE)
        for node in ("node-1", "node-2")
    }
    assert ("load balancer IP", Source.ALLOWED, "node-2") in tried
    assert ("ClusterIP", Source.ENDPOINT, "node-2") in tried


def test_a_failure_says_what_was_expected_and_what_happened():
    story = scenario(endpoints={"web": ["web-1"]})
    verifier = Verifier(story.cluster, story.options.settings("nftables"), ["node-1"])
    verifier.simulation.fleet.settings = replace(verifier.simulation.settings, masquerade_all=True)

    [(subject, failure)] = verifier.suite("cluster").failures

    assert subject == "default/web:http"
    assert failure.connection.endswith(":80/TCP from a pod on node-1")
    assert failure.problem == (
        "expected delivered to 10.244.1.100:80 from 10.244.1.254; "
        "got delivered to 10.244.1.100:80 from 10.244.1.1"
    )
