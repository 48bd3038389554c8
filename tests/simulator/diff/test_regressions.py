import json

import pytest

from simulator.cli import main
from tests.support.applications import ingress, manifest, service, text_of, workload

WEB, SERVICE = workload(), service()
HEADLESS = {"clusterIP": "None", "ports": [{"port": 8080}]}
BALANCED = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
LIVE = [
    manifest("v1", "Pod", "web-1-a", WEB["spec"]["template"]["spec"], uid="1",
             labels={"app": "web", "pod-template-hash": "1"},
             ownerReferences=[{"kind": "ReplicaSet", "name": "web-1"}])
    | {"status": {"podIP": "10.1.0.5", "conditions": [{"type": "Ready", "status": "True"}]}},
    service(clusterIP="10.96.0.50") | {"metadata": {"name": "web", "uid": "2"}},
]  # fmt: skip


@pytest.fixture
def diff(tmp_path, capsys):
    def run(before, after, *options):
        old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
        old.write_text(text_of(*before))
        new.write_text(text_of(*after))
        status = main(
            ["diff", "-q", "--nodes=2", *options, "-f", str(old), "--then", "-f", str(new)]
        )
        return status, capsys.readouterr().out

    return run


def replicas(count):
    return workload(spec={"replicas": count})


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([WEB, SERVICE], [replicas(0), SERVICE], "delivered -> rejected"),
        ([WEB, SERVICE], [WEB, service(selector={"app": "wbe"})], "app=web in place of app=wbe"),
        ([WEB, service(**HEADLESS)], [replicas(0), service(**HEADLESS)], "is scaled to zero"),
        ([WEB, SERVICE], [WEB], "the address is gone"),
        ([WEB, SERVICE], [workload(ports=[3000]), SERVICE], "declares only 3000"),
        (LIVE, [*LIVE, workload(ports=[3000])], "declares only 3000"),
        (
            [WEB, service(**HEADLESS)],
            [WEB, service(selector={"app": "wbe"}, **HEADLESS)],
            "resolves",
        ),
        ([WEB, SERVICE, ingress(("web", 80))], [WEB, SERVICE, ingress(("web", 81))], "port 81"),
        ([WEB, service(**BALANCED)], [replicas(0), service(**BALANCED)], "load balancer IP"),
    ],
)
def test_what_worked_and_stops_is_a_regression(diff, before, after, words):
    status, out = diff(before, after, "--fail-on=regression", "--output=markdown")

    assert (status, "**Regression:**" in out, words in out) == (1, True, True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([replicas(2), SERVICE], [replicas(3), SERVICE]),
        ([replicas(2), service(**BALANCED)], [replicas(1), service(**BALANCED)]),
        ([WEB], [WEB, service(target=81)]),
        ([workload(ports=[3000]), SERVICE], [WEB, SERVICE]),
        ([WEB, SERVICE], [WEB, SERVICE, ingress(("web", 81))]),
        ([WEB, SERVICE], [WEB, SERVICE, service("peers", selector={"app": "web"}, **HEADLESS)]),
    ],
)
def test_other_changes_fail_only_by_default(diff, before, after):
    assert diff(before, after)[0] == 1
    assert diff(before, after, "--fail-on=regression")[0] == 0


def test_a_made_up_service_range_is_no_change(diff):
    _, out = diff(LIVE, [*LIVE, workload("new"), service("new")], "--output=json")

    assert {change["subject"] for change in json.loads(out)["changes"]} == {"default/new:80"}


def test_a_port_that_the_pods_stop_declaring_is_a_change(diff):
    both = service(ports=[{"name": f"p{n}", "port": n} for n in (8080, 9090)])
    before, after = [workload(ports=[8080, 9090]), both], [WEB, both]

    status, out = diff(before, after)
    assert status == 1
    assert "sends to port 9090/TCP" in out
    assert diff(before, after, "--fail-on=regression")[0] == 0
