import json

import pytest

from proxy.cluster.client import ApiClient, ApiError
from simulator.cli import main
from simulator.inputs import load_cluster
from tests.support.manifests import applied, endpoint, endpoint_slice, pod, service
from tests.support.policies import namespace, policy


class Server:
    """Answers with one object to a page."""

    def __init__(self):
        secret = {"name": "main", "env": [{"name": "KEY", "value": "hunter2"}], "args": ["hunter2"]}
        backend = pod("a", "node-1", "10.1.0.5", containers=[secret])
        self.lists = {
            "services": [service(name, clusterIP="None") for name in ("web", "db")],
            "endpointslices": [endpoint_slice(endpoint("10.1.0.5", "node-1", "a"))],
            "pods": [applied(backend, annotations={"last-applied": "hunter2"})],
            "nodes": [],
            "servicecidrs": [],
            "namespaces": [applied(namespace("default", team="x"))],
            "networkpolicies": [applied(policy(ingress=[{}]), annotations={"note": "hunter2"})],
        }

    def stream(self, path, query):
        items = self.lists.get(path.rpartition("/")[2])
        if items is None:
            raise ApiError(403, "forbidden")
        start = int(query.get("continue", 0))
        metadata = {"continue": str(start + 1)} if start + 1 < len(items) else {}
        yield json.dumps({"metadata": metadata, "items": items[start : start + 1]}).encode()


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(ApiClient, "connect", lambda *_, **__: server)
    return server


@pytest.mark.usefixtures("server")
def test_a_snapshot_holds_every_page_and_no_secret(tmp_path):
    path = tmp_path / "cluster.json"
    assert main(["snapshot", str(path)]) == 0
    assert "hunter2" not in path.read_text()
    assert list(load_cluster([path]).services) == ["default/db", "default/web"]


def test_pods_that_may_not_be_listed_are_inferred(server, tmp_path, capsys):
    del server.lists["pods"]
    assert main(["snapshot", str(tmp_path / "cluster.json")]) == 0
    assert "can't list Pods" in capsys.readouterr().err
    assert list(load_cluster([tmp_path]).pods) == ["default/a"]


@pytest.mark.usefixtures("server")
def test_a_snapshot_holds_policies_and_namespaces(tmp_path):
    assert main(["snapshot", str(tmp_path / "cluster.json")]) == 0
    kept = {each.kind: each.value for each in load_cluster([tmp_path]).others}
    assert kept["NetworkPolicy"]["spec"] == {"podSelector": {}, "ingress": [{}]}
    assert kept["Namespace"]["metadata"]["labels"] == {"team": "x"}


def test_policies_that_may_not_be_listed_give_a_warning(server, tmp_path, capsys):
    del server.lists["networkpolicies"], server.lists["namespaces"]
    assert main(["snapshot", str(tmp_path / "cluster.json")]) == 0
    warnings = capsys.readouterr().err
    assert "can't list NetworkPolicies" in warnings
    assert "can't list Namespaces" in warnings


def test_a_policy_extension_that_is_down_gives_a_warning(server, tmp_path, capsys):
    version, listing = "projectcalico.org/v3", server.stream
    group = {"name": "projectcalico.org", "versions": [{"groupVersion": version}]}
    resource = {"kind": "GlobalNetworkPolicy", "name": "globalnetworkpolicies"}
    discovery = {"/apis": {"groups": [group]}, f"/apis/{version}": {"resources": [resource]}}

    def stream(path, query):
        if path.endswith(resource["name"]):
            raise ApiError(503, "unavailable")
        return [json.dumps(discovery[path]).encode()] if path in discovery else listing(path, query)

    server.stream = stream
    assert main(["snapshot", str(tmp_path / "cluster.json")]) == 0
    assert "can't list GlobalNetworkPolicies" in capsys.readouterr().err


def test_a_failed_snapshot_leaves_the_earlier_one(server, tmp_path, capsys):
    del server.lists["endpointslices"]
    path = tmp_path / "cluster.json"
    path.write_text("earlier")
    assert main(["snapshot", str(path)]) == 2
    assert "can't list EndpointSlices: the API server answered 403" in capsys.readouterr().err
    assert path.read_text() == "earlier"


@pytest.mark.parametrize(("refusals", "status"), [(4, 0), (5, 2)])
def test_a_page_is_asked_for_again_a_few_times(server, tmp_path, monkeypatch, refusals, status):
    errors = [ApiError(429, "busy", 0.01), *[ApiError(410, "old", next_page="01")] * (refusals - 1)]
    stream = server.stream

    def unwilling(path, query):
        if "continue" in query and errors:
            raise errors.pop(0)
        return stream(path, query)

    monkeypatch.setattr(server, "stream", unwilling)
    assert main(["snapshot", str(tmp_path / "cluster.json")]) == status
    assert status or list(load_cluster([tmp_path]).services) == ["default/db", "default/web"]


def test_a_missing_kubeconfig_is_bad_input(tmp_path, capsys):
    assert main(["snapshot", "--kubeconfig", str(tmp_path / "absent")]) == 2
    assert "absent" in capsys.readouterr().err
