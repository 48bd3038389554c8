import json

import pytest
import yaml

from simulator import SimulatedCluster
from simulator.cli import main
from tests.support.manifests import service, workload
from tests.support.tracing import story_of, within

RIGHT, WRONG = {"name": "a", "port": 80, "targetPort": 8080}, {"name": "b", "port": 81}
APP = [workload("client"), workload(), service(ports=[RIGHT, WRONG])]
LISTED = {
    "kind": "Endpoints",
    "metadata": {"name": "web"},
    "subsets": [{"addresses": [{"ip": "172.20.0.8"}], "ports": [{"port": 80}]}],
}
CAVEAT = "the pod declares only 8080/TCP (http), so it may not listen on 81/TCP"


@pytest.fixture
def trace(tmp_path, capsys):
    def trace(documents, to, *flags, status=0):
        (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(documents))
        ends = "--from", "deploy/client", "--to", to
        assert main(["trace", "-q", "-f", str(tmp_path), *ends, *flags]) == status
        return capsys.readouterr()

    return trace


@pytest.mark.parametrize("output", ["text", "html", "json"])
def test_every_view_shows_the_findings_of_the_port_and_of_no_other(trace, output):
    wrong, right = (trace(APP, f"web:{port}", "-o", output).out for port in (81, 80))

    for words in (CAVEAT, "target-port", "app.yaml:"):
        assert (words in wrong, words in right) == (True, False)
    assert "web.default.svc.cluster.local" in right


def test_json_gives_them_as_check_does(trace):
    document = json.loads(trace(APP, "web:81", "-o", "json").out)

    [finding] = document["findings"]
    assert (finding["code"], finding["object"]) == ("target-port", "Service default/web")
    assert document["outcomes"][0]["caveats"] == [CAVEAT]
    assert document["lookup"]["addresses"] == [document["outcomes"][0]["hops"][0]["to"][:-3]]


def test_an_undeclared_port_is_noted_without_a_service_and_in_the_api(trace, tmp_path):
    assert CAVEAT in trace(APP, "pod/web-0:81").out
    [outcome] = SimulatedCluster(tmp_path).trace("client-0", "web:81")
    assert CAVEAT in repr(outcome)


def test_a_name_that_a_selector_empties_comes_with_the_finding(trace):
    headless = service(clusterIP="None", selector={"app": "wbe"})

    assert "[selector-matches-nothing]" in trace([*APP[:2], headless], "web", status=2).err


def test_a_workload_that_is_scaled_to_zero_is_not_blamed_on_the_selector():
    [ending] = story_of([APP[0], workload(replicas=0), APP[2]], "client-0", "web:80").endings

    assert ending.reason.endswith("no endpoints: Deployment default/web is scaled to zero")


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([workload(), service(selector={"app": "wbe"})], "app=web in place of app=wbe"),
        ([*within("other", workload()), service()], "it is in the namespace other"),
        (
            [workload(), service(ports=[{"port": 80, "targetPort": "http", "protocol": "UDP"}])],
            "is TCP by default",
        ),
        ([service(selector=None, ports=[RIGHT]), LISTED], "ports are paired by name"),
        ([service(selector=None, ports=[{"port": 80, "protocol": "UDP"}]), LISTED], "port is TCP"),
    ],
)
def test_a_rejection_names_its_cause(documents, words):
    [ending] = story_of(documents, "node/worker-1", "svc/web:80").endings

    assert (ending.outcome.verdict, words in ending.reason) == ("rejected", True)


def test_a_headless_service_is_said_to_map_no_ports(trace):
    out = trace([*APP[:2], service(clusterIP="None", ports=[RIGHT])], "web:80").out

    assert "clients must call 8080, and not 80" in out


def codes(documents, *ends):
    return [finding.code for finding in story_of(documents, *ends).findings]


def test_a_finding_about_outside_traffic_is_left_off_a_path_to_the_cluster_ip():
    documents = [*APP[:2], service(type="NodePort", externalTrafficPolicy="Local", ports=[RIGHT])]

    assert codes(documents, "client-0", "web") == []
    assert codes(documents, "outside", "nodeport/web", "worker-1") == ["external-local-drops"]


def test_a_shared_address_shows_the_clash_though_the_finding_is_the_losers():
    shared = {"selector": {"app": "web"}, "externalIPs": ["198.51.100.7"], "ports": [RIGHT]}
    documents = [*APP[:2], service("a", **shared), service("b", **shared)]

    assert codes(documents, "client-0", "external/b") == ["frontend-collision"]
