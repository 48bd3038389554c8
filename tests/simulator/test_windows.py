"""The simulator's commands in kernelspace mode, and in a cluster with both systems."""

import json

import pytest
import yaml
from msgspec.structs import replace

from proxy.cluster.objects import Labels
from proxy.settings import UNTRIED_ON_WINDOWS
from simulator import SimulatedCluster
from simulator.cli import main
from simulator.reach.outside import entry_nodes
from simulator.verify.oracle.catalog import Catalog, Kind
from simulator.verify.verifier import Verifier
from tests.support.random_cluster import RandomCluster
from tests.support.scenarios import scenario, web

MIXED = """
apiVersion: v1
kind: Node
metadata: {name: lin}
---
apiVersion: v1
kind: Node
metadata: {name: win, labels: {kubernetes.io/os: windows}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec: {nodeName: lin, containers: [{name: web, image: web, ports: [{containerPort: 80}]}]}
"""
GUARDED = {"loadBalancerSourceRanges": ["10.0.0.0/8"]}


@pytest.fixture
def write(tmp_path):
    def write(nodes=MIXED, **spec):
        spec = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}], **spec}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
        (tmp_path / "app.yaml").write_text(f"{nodes}---\n{yaml.safe_dump(service)}")
        return str(tmp_path / "app.yaml")

    return write


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


def test_only_the_windows_node_lets_a_stranger_in_and_only_its_trace_warns(run, write):
    path, traces = write(**GUARDED), {}
    for node in ("lin", "win"):
        words = f"--from outside --via {node} --to lb/web:80 -o json".split()
        traces[node] = json.loads(run("trace", "-q", "-f", path, *words)[1])

    assert [each["outcomes"][0]["verdict"] for each in traces.values()] == ["dropped", "delivered"]
    assert [each["notes"] for each in traces.values()] == [[], [UNTRIED_ON_WINDOWS]]
    assert {
        hop["hook"] for hop in traces["win"]["outcomes"][0]["hops"] if hop["node"] == "win"
    } == {None, "switch"}


@pytest.mark.parametrize("output", ["text", "html"])
def test_a_trace_says_why_nothing_translates_and_that_the_mode_is_untried(run, write, output):
    words = f"--from node/win --to svc/web:80 -o {output}".split()
    _, out, _ = run("trace", "-q", "-f", write(internalTrafficPolicy="Local"), *words)

    assert "internalTrafficPolicy is Local and win has no ready endpoint; Windows can" in out
    assert "has never run on Windows" in out


def test_the_python_api_says_so_too(write):
    [outcome] = SimulatedCluster(write()).trace("outside", "lb/web:80", via="win")

    assert UNTRIED_ON_WINDOWS in outcome.caveats


@pytest.mark.parametrize(
    ("spec", "flags", "codes"),
    [
        (GUARDED, [], ["windows-source-ranges"]),
        (GUARDED | {"nodes": MIXED.replace("windows", "linux")}, [], []),
        (
            GUARDED | {"nodes": MIXED.replace("windows", "linux")},
            ["--proxy-mode=kernelspace"],
            ["windows-source-ranges"],
        ),
        ({"loadBalancerSourceRanges": ["0.0.0.0/0"]}, [], []),
        ({"sessionAffinity": "ClientIP"}, [], []),
        (
            {
                "sessionAffinity": "ClientIP",
                "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}},
            },
            [],
            ["windows-unsupported"],
        ),
        (
            {"nodes": MIXED.replace("nodeName: lin", "nodeName: win, hostNetwork: true")},
            [],
            ["windows-unsupported"],
        ),
    ],
)
def test_check_reports_what_windows_nodes_cannot_do(run, write, spec, flags, codes):
    _, out, _ = run("check", "-q", "-f", write(**spec), "-o", "json", *flags)

    assert [each["code"] for each in json.loads(out)["findings"]] == codes


ON_WINDOWS_HOST = """---
apiVersion: v1
kind: Pod
metadata: {name: web-2, labels: {app: web}}
spec:
  nodeName: win
  hostNetwork: true
  containers: [{name: web, image: web, ports: [{containerPort: 80, name: http}]}]
"""


def test_a_load_balancer_avoids_a_node_that_cannot_reach_its_own_endpoint(write):
    path = write(MIXED + ON_WINDOWS_HOST, externalTrafficPolicy="Local")
    catalog = Catalog(SimulatedCluster(path)._simulation.cluster)

    [balanced] = [each for each in catalog.frontends if each.kind is Kind.LOAD_BALANCER]
    assert [each.name for each in entry_nodes(catalog, balanced)] == ["lin"]


def test_check_judges_the_pool_of_every_frontend(run, write):
    second = ON_WINDOWS_HOST.replace("  hostNetwork: true\n", "")
    path = write(
        MIXED.replace("80}", "81, name: http}") + second,
        internalTrafficPolicy="Local",
        ports=[{"port": 80, "targetPort": "http"}],
    )

    assert "only one of its endpoints' ports (80, 81)" in run("check", "-q", "-f", path)[1]


def test_diff_shows_what_a_service_loses(run, write):
    path = write(MIXED.replace("windows", "linux"), **GUARDED)
    status, out, err = run("diff", "-f", path, "--then", "--proxy-mode", "kernelspace")

    assert (status, UNTRIED_ON_WINDOWS in out + err) == (1, True)
    assert "dropped -> delivered" in out
    assert "endpoints see the client's address -> the node's address" in out


def test_rules_prints_the_documents_that_hns_is_given(run, write):
    listed = json.loads(run("rules", "-q", "-f", write(), "--node", "win")[1])

    [remote] = [each["ID"] for each in listed["Endpoints"] if each.get("Flags") == 1]
    assert [each["HostComputeEndpoints"] for each in listed["LoadBalancers"]] == [[remote]] * 3


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 90))]
)
def test_a_mixed_cluster_agrees_with_the_oracle(seed):
    made = RandomCluster(seed, ("nftables", "iptables", "ipvs")[seed % 3])
    node = made.cluster.nodes["node-1"]
    labels = Labels(zone=node.metadata.labels.zone, os="windows")
    made.cluster.nodes["node-1"] = replace(node, metadata=replace(node.metadata, labels=labels))

    verifier = Verifier(made.cluster, made.settings)
    suite = verifier.suite("cluster")

    assert ["hns" in vars(verifier.simulation.kernel(f"node-{n}")) for n in (1, 2)] == [True, False]
    is_cut_off = any(each.code == "node-address-taken" for each in suite.warnings)
    assert is_cut_off or suite.failures == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda balancer: replace(balancer, vips=(b"none",)),
        lambda balancer: replace(balancer, is_dsr=True),
        lambda balancer: replace(
            balancer, mappings=(replace(balancer.mappings[0], internal_port=1),)
        ),
    ],
    ids=["address", "dsr", "port"],
)
def test_verify_fails_if_any_load_balancer_is_wrong(spoil):
    story = scenario(objects=[web()], endpoints={"web": ["web-1", "web-2"]})
    for index in range(3):
        verifier = Verifier(story.cluster, story.options.settings("kernelspace"))
        hns = verifier.simulation.kernel("node-1").hns
        key, balancer = list(hns.balancers.items())[index]
        hns.remove_balancer(key)
        hns.add_balancer(spoil(balancer))

        assert verifier.suite("cluster").failures
