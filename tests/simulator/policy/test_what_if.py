import json

import pytest

from tests.support.manifests import node, pod, service

ZONE = "topology.kubernetes.io/zone"
NODES = [node(f"n{n}", labels={ZONE: zone}) for n, zone in enumerate("aab", 1)]
LOCAL = {"ports": [{"port": 8080}], "selector": {"app": "web"}}
CLUSTER = [
    *NODES,
    pod("client", "n3", labels={"app": "client"}),
    pod("db-1", "n1", labels={"app": "db"}),
    pod("web-1", "n1"),
    pod("web-2", "n2"),
    service("db", ports=[{"port": 8080}]),
    service("peers", clusterIP="None", **LOCAL),
    service("site", type="LoadBalancer", externalTrafficPolicy="Local", **LOCAL),
    service("cache", internalTrafficPolicy="Local", **LOCAL),
]


def outages(run, *names):
    flags = (f"--without={name}" for name in names)
    findings = json.loads(run("check", CLUSTER, "-o", "json", *flags, status=1))["findings"]
    return {
        (each["object"].rpartition("/")[2], each["code"]): each["message"]
        for each in findings
        if each["code"].startswith("outage-")
    }


def test_check_tells_what_losing_a_node_does(run):
    found = outages(run, "node/n1")

    assert found.keys() == {
        ("db", "outage-no-endpoints"),
        ("site", "outage-rebalanced"),
        ("cache", "outage-local-drops"),
    }
    assert "served only on n2" in found["site", "outage-rebalanced"]
    assert "from n1 to n3" in found["cache", "outage-local-drops"]


def test_a_zone_is_all_its_nodes(run):
    found = outages(run, "zone/a")

    assert found == outages(run, "node/n1", "node/n2")
    assert [code for _, code in found] == ["outage-no-endpoints"] * 4
    assert "no longer resolves" in found["peers", "outage-no-endpoints"]


def test_trace_blames_the_outage(run):
    shown = run("trace", CLUSTER, "--from=client", "--to=db", "--without=node/n1")

    assert "rejected: Service default/db has no endpoints: without n1" in shown


@pytest.mark.parametrize(("source", "is_blamed"), [("db-1", True), ("db-2", False)])
def test_a_sender_that_is_taken_away(run, source, is_blamed):
    error = run("trace", CLUSTER, f"--from={source}", "--to=db", "--without=node/n1", status=2)

    assert ("--without takes away" in error) == is_blamed


def test_trace_reaches_only_what_is_left(run):
    shown = run("trace", CLUSTER, "--from=client", "--to=peers", "--without=node/n1")

    assert "100%  delivered to pod default/web-2" in shown


@pytest.mark.parametrize("flags", [["--without=node/n1"], ["--then", "--without=node/n1"]])
def test_diff_compares_with_the_whole_cluster(run, flags):
    shown = run("diff", CLUSTER, "--fail-on=regression", *flags, status=1)

    assert "ClusterIP: delivered -> rejected [regression]" in shown
    assert "a load balancer that checks health" in shown


def test_map(run):
    document = json.loads(run("map", CLUSTER, "-o", "json", "--without=node/n1"))
    reaches = {each["name"]: each["reaches"] for each in document["clients"]}

    assert list(reaches) == ["outside", "default/client", "default/web-2"]
    assert reaches["default/client"]["default/db:8080/TCP"]["reach"] == "not at all"
    assert reaches["outside"]["default/site:8080/TCP"]["reach"] == "wholly"
    assert len(document["without"]) == 3


@pytest.mark.parametrize("command", ["check", "map", "diff"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["node/n9"], "it has node/n1, node/n2, node/n3"),
        (["zone/c"], "it has zone/a, zone/b"),
        (["n1"], "node/"),
        (["zone/a", "zone/b"], "would leave no node"),
    ],
)
def test_a_wrong_name_is_bad_input(run, command, names, message):
    assert message in run(command, CLUSTER, *(f"--without={each}" for each in names), status=2)
