"""This proxy's own rules, in clusters of every shape, must raise no alarm."""

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service
from tests.support.doctor import Node
from tests.support.random_cluster import RandomCluster
from tests.support.simulations import cluster_with

FLAGS = ["--proxy-mode=nftables", "--cluster-cidr=10.244.0.0/16"]
PODS = [endpoint(f"10.244.2.{n}", "node-2") | {"targetRef": {"name": f"p{n}"}} for n in (1, 2, 3)]
ANNOTATIONS = {
    "split": "p1=1,p2=9,p3=0",
    "balance": "source-hash",
    "port-ranges": "80-90/TCP,5000/UDP",
    "local-fallback": "true",
    "close-connections": "true",
}


def seeds():
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(40)]


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
def test_a_random_cluster_has_no_fault(mode, seed):
    world, node = RandomCluster(seed, mode), Node(mode)
    node.run_ours(world.cluster, world.flags)
    assert node.examine().judged["Service"]
    assert node.findings() == {}
    # Nor would they change if this proxy took over.
    node.proxy.implementation = "upstream"
    assert node.findings(tells_takeover=True) == {}


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
def test_nor_has_one_with_annotations_and_counters(mode, seed):
    world, node = RandomCluster(seed, mode, annotated=True), Node(mode)
    node.run_ours(world.cluster, world.flags)
    codes = {each.split()[1] for each in node.findings()}
    assert codes <= {"annotation-ignored", "split-pattern"}, node.findings()


def annotated(name, **spec):
    document = service("web", "10.96.0.20", node_port=30080, **spec)
    document["metadata"]["annotations"] = {f"kube-proxy-py/{name}": ANNOTATIONS[name]}
    return document


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_what_an_annotation_asks_for_is_right_and_a_stale_endpoint_still_wrong(name):
    node, web = Node("nftables"), annotated(name, externalTrafficPolicy="Local")
    node.run_ours(cluster_with(web, endpoint_slice("web", PODS)), FLAGS)
    assert node.findings() == {}
    node.api.apply(endpoint_slice("web", [endpoint("10.244.2.9", "node-2")]))
    assert node.findings().keys() - {"note split-pattern"} == {"error stale-rules"}


@pytest.mark.parametrize(
    ("mode", "name", "value", "kind", "words"),
    [
        ("nftables", "split", "p1=half", "warning annotation-ignored", "'p1=half' is not like"),
        ("nftables", "split", "p" * 5000, "warning annotation-ignored", "over the limit"),
        ("iptables", "split", "p*=1", "warning annotation-ignored", "iptables mode can't honour"),
        ("nftables", "split", "p*=9,p1=1", "warning split-pattern", "'p*' takes p1"),
        ("nftables", "split", "canary-*=1,p*=9", "note split-pattern", "matches no pod"),
    ],
)
def test_an_annotation_that_has_no_effect_is_told(mode, name, value, kind, words):
    node, web = Node(mode), annotated(name)
    web["metadata"]["annotations"][f"kube-proxy-py/{name}"] = value
    node.run_ours(cluster_with(web, endpoint_slice("web", PODS)), [*FLAGS, f"--proxy-mode={mode}"])
    assert words in node.the_finding(kind)
    node.proxy.implementation = "upstream"
    assert kind not in node.findings()


def test_upstream_ignores_annotations_and_a_takeover_would_heed_them():
    node = Node("nftables")
    node.api.apply(annotated("port-ranges"))
    assert node.findings() == {}
    message = node.the_finding("note takeover-change", tells_takeover=True)
    assert "default/web (kube-proxy-py/port-ranges)" in message
    node.proxy.implementation = "unknown"
    assert node.findings() == {}


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize(
    ("ingress", "port"), [("192.168.0.1", 80), ("192.168.0.2", 80), ("198.51.100.1", 30080)]
)
def test_a_frontend_may_be_its_own_endpoint(mode, ingress, port):
    """As where an ingress controller on the host network is published at its nodes' addresses."""
    node, web = Node(mode), service("web", "10.96.0.20", node_port=30080, ingress=[ingress])
    hosts = [endpoint(f"192.168.0.{n}", f"node-{n}") for n in (1, 2)]
    cluster = cluster_with(web, endpoint_slice("web", hosts, port=port))
    node.run_ours(cluster, [*FLAGS, f"--proxy-mode={mode}"])
    # IPVS mode gives the node that address, and so it drops what the other node sends.
    is_cut_off = (mode, ingress) == ("ipvs", "192.168.0.2")
    assert list(node.findings()) == ["error no-route"] * is_cut_off


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
def test_affinity_that_was_turned_off_is_stale(mode):
    node, web = Node(mode), service("web", "10.96.0.20", sessionAffinity="ClientIP")
    node.run_ours(cluster_with(web, endpoint_slice("web", PODS)), [*FLAGS, f"--proxy-mode={mode}"])
    node.api.apply(service("web", "10.96.0.20"))
    assert "unasked" in node.the_finding("warning stale-rules")
