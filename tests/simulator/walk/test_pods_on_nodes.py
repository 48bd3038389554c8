"""Pods that take a node's port, and pods whose Node is gone."""

import pytest

from proxy.settings import Settings
from simulator.scenarios.simulated import simulate
from simulator.verify.verifier import Verifier
from tests.support.manifests import applied, build, endpoint, endpoint_slice, node, pod, service
from tests.support.scenarios import scenario, send
from tests.support.tracing import reached, story_of

NODES = [applied(node(f"n{n}", f"10.0.0.{n}", f"10.244.{n}.0/24")) for n in (1, 2)]
CLIENT = pod("client", "n2", "10.244.2.9", labels={"app": "client"})
WEB = ["default/web:8080"]


def web(host_port=80, **more):
    ports = [{"containerPort": 8080, "hostPort": host_port, **more}]
    return pod("web", "n1", "10.244.1.5", containers=[{"name": "main", "ports": ports}])


def front(port):
    """A Service whose one endpoint is a port of n1."""
    listed = endpoint_slice(endpoint("10.0.0.1"), owner="front", manager="hand")
    return [service("front", selector=None), listed | {"ports": [{"port": port}]}]


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize(
    ("source", "to", "sees"),
    [
        ("outside", "node/n1:80", "203.0.113.10"),
        ("client", "node/n1:80", "10.244.2.9"),
        ("node/n1", "node/n1:80", "10.0.0.1"),
        ("node/n1", "localhost:80", "10.244.1.1"),
        ("web", "node/n1:80", "10.244.1.1"),
    ],
)
def test_a_host_port_leads_to_its_pod(source, to, sees, mode):
    story = story_of([*NODES, web(), CLIENT], source, to, mode=mode)

    assert (reached(story), story.endings[0].outcome.source) == (WEB, sees)


@pytest.mark.parametrize(
    ("more", "to", "endings"),
    [
        ({}, "node/n2:80", ["rejected"]),
        ({}, "node/n1:8080", ["rejected"]),
        ({"protocol": "UDP"}, "node/n1:80", ["rejected"]),
        ({"hostIP": "127.0.0.1"}, "node/n1:80", ["rejected"]),
        ({"hostIP": "0.0.0.0"}, "node/n1:80", WEB),
    ],
)
def test_a_host_port_is_only_where_it_is_declared(more, to, endings):
    assert reached(story_of([*NODES, web(**more)], "outside", to)) == endings


def test_a_pod_on_the_hosts_network_answers_on_its_declared_ports():
    documents = [*NODES, pod("web", "n1", "10.0.0.1", hostNetwork=True)]

    assert reached(story_of(documents, "outside", "node/n1:8080")) == WEB
    [ending] = story_of(documents, "outside", "node/n1:80").endings
    assert "pod default/web has hostNetwork there, and declares only 8080/TCP" in ending.reason


@pytest.mark.parametrize("port", [80, 30080])
def test_a_node_translates_a_packet_only_once(port):
    ports = [{"port": 80, "targetPort": 8080, "nodePort": 30080}]
    documents = [*NODES, web(), service(type="NodePort", ports=ports), *front(port)]

    assert reached(story_of(documents, "node/n2", "svc/front")) == WEB
    [ending] = story_of(documents, "node/n1", "svc/front").endings
    assert ending.reason.endswith("a node translates a packet only once")


@pytest.mark.parametrize(
    ("mode", "port", "is_guessed"),
    [("nftables", 30080, True), ("nftables", 80, False), ("iptables", 30080, False)],
)
def test_a_host_port_that_is_also_a_node_port_is_a_guess_in_nftables_mode(mode, port, is_guessed):
    node_port = service(
        type="NodePort", ports=[{"port": 80, "nodePort": 30080}], selector={"app": "client"}
    )
    documents = [*NODES, web(port), node_port, CLIENT]
    story = story_of(documents, "outside", f"node/n1:{port}", mode=mode)
    [ending] = story.endings
    assert any("before the hostPort" in each for each in ending.outcome.caveats) is is_guessed


STRANDED = [CLIENT, service(), pod("web", "gone", "10.244.7.5")]


def test_a_pod_whose_node_an_export_lacks_does_not_answer():
    [ending] = story_of([*NODES, *STRANDED], "client", "web").endings

    assert ending.outcome.verdict == "unreachable"
    assert ending.reason == "pod default/web was on gone, which is no longer among the Nodes"


@pytest.mark.parametrize("nodes", [[], NODES[1:], [node("n1"), node("n2")]])
def test_without_an_export_of_the_nodes_none_is_taken_to_be_gone(nodes):
    assert reached(story_of([*nodes, *STRANDED], "client", "svc/web")) == ["default/web:80"]


@pytest.mark.parametrize("documents", [STRANDED, [web(), *front(80)]])
def test_verify_judges_only_the_proxys_rules(documents):
    suite = Verifier(build(*NODES, *documents), Settings()).suite("cluster")

    assert not suite.failures


LISTED = endpoint_slice(endpoint("10.244.2.5", "n2"), manager="hand")
OLD_STYLE = {
    "kind": "Endpoints",
    "metadata": {"name": "web"},
    "subsets": [{"addresses": [{"ip": "10.244.2.5", "nodeName": "n2"}], "ports": [{"port": 80}]}],
}


@pytest.mark.parametrize(
    ("objects", "fields"),
    [
        ([service(), pod("web-2", "n2", "10.244.2.5")], {}),
        ([service(selector=None), LISTED], {}),
        ([service(selector=None), OLD_STYLE], {}),
        ([service(), pod("web-2", "n2")], {"endpoints": {"web": [{"name": "web-2"}]}}),
    ],
)
def test_a_scenario_that_deletes_a_node_loses_its_pods(objects, fields):
    steps = send("delivered"), {"delete": ["Node/n2"]}, send("rejected")
    given = {"objects": [*NODES, *objects], "pods": {"client": "n1"}, "endpoints": {}}
    story = scenario(*steps, **given | fields)

    assert [result.faults for result in simulate(story, "nftables")] == [(), ()]
    assert list(list(story.clusters())[-1].nodes) == ["n1"]
