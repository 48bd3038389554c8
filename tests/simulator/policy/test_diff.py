import json

import pytest
from msgspec.structs import replace

from simulator.diff.reach import reach_changes
from simulator.policy.plugin import Plugin
from simulator.reach.chart import draw_chart
from simulator.reach.surveyor import Surveyor
from tests.support.manifests import manifest, workload
from tests.support.policies import app, block, guarded_workloads, namespace, policy, web, within

APP = [workload("client"), workload("batch"), *web()]


def lets_in(*peers):
    return policy("in", "web", ingress=[{"from": [app("web"), *peers]}])


@pytest.fixture
def changes(run):
    def changes(before, after, status=1):
        flags = "-o", "json", "--fail-on=regression"
        document = json.loads(run("diff", before, *flags, then=after, status=status))
        return [
            (each["subject"], each["regression"], each.get("clients") or each["change"])
            for each in document["otherChanges"]
        ]

    return changes


def test_it_names_those_that_are_cut_off_and_connected(changes):
    assert changes([*APP, lets_in(app("client"))], [*APP, lets_in(app("batch"))]) == [
        ("Service default/web:80", False, ["Deployment default/batch"]),
        ("Service default/web:80", True, ["Deployment default/client"]),
    ]


def test_connecting_is_no_regression(changes):
    assert changes([*APP, lets_in()], APP, status=0)


def test_a_namespaces_label_is_a_change(changes):
    rule = lets_in({"namespaceSelector": {"matchLabels": {"team": "x"}}})
    documents = [*web(), within("red", workload("client")), rule]

    assert changes([*documents, namespace("red", team="x")], [*documents, namespace("red")]) == [
        ("Service default/web:80", True, ["Deployment red/client"])
    ]


def test_losing_dns_and_a_port_that_has_no_service(changes):
    guard = policy("out", "client", policyTypes=["Egress"], egress=[{"to": [app("web")]}])
    found = changes(APP, [*APP, guard])

    assert ("DNS", True, ["Deployment default/client"]) in found
    assert ("Deployment default/batch:8080", True, ["Deployment default/client"]) in found


def test_a_narrower_ip_block_cuts_outside_clients_off(changes):
    exposed = web(3, type="LoadBalancer", externalTrafficPolicy="Local")
    sides = ([*exposed, lets_in(block(f"198.18.0.0/{length}"))] for length in (16, 17))

    assert changes(*sides) == [("Service default/web:80", True, ["outside (198.18.128.0)"])]


def test_more_replicas_are_no_change_of_policy(changes):
    assert changes([*web(2), lets_in()], [*web(3), lets_in()], status=0) == []


def test_a_new_service_that_is_born_cut_off(changes):
    before = [workload("client"), policy()]
    [(subject, is_regression, words)] = changes(before, [*before, *web()], status=0)

    assert (subject, is_regression) == ("Service default/web", False)
    assert "cut off from everyone" in words


def test_a_change_to_another_kind_is_not_passed_over(changes):
    sides = (
        [*APP, manifest("CiliumNetworkPolicy", "l7", apiVersion="cilium.io/v2", spec={"a": value})]
        for value in (1, 2)
    )
    [(subject, _, words)] = changes(*sides, status=0)

    assert subject == "CiliumNetworkPolicy (cilium.io) default/l7"
    assert "not evaluated" in words


def cells(cluster, settings):
    chart = draw_chart(Surveyor(cluster, settings, Plugin(cluster)))
    return {
        (str(row.client), f"Service {target}"): access.share
        for row in chart.rows[1:]
        for target, access in zip(chart.targets, row.accesses, strict=True)
    }


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_every_cell_in_which_two_maps_differ(seed):
    cluster, settings = guarded_workloads(seed)
    before = cells(cluster, settings)
    for dropped in cluster.others:
        rest = replace(cluster, others=[each for each in cluster.others if each is not dropped])
        found = {
            (client, change.target)
            for change in reach_changes((cluster, settings), (rest, settings))
            for client in change.clients
        }
        after = cells(rest, settings)
        assert found & before.keys() == {cell for cell in before if before[cell] != after[cell]}


def test_cutting_off_still_more_endpoints_is_a_regression(changes):
    def isolating(*tracks):
        wanted = {"key": "track", "operator": "In", "values": list(tracks)}
        return policy(podSelector={"matchExpressions": [wanted]})

    tracks = [workload(each, labels={"app": "web", "track": each}) for each in "ab"]
    found = changes([*APP, *tracks, isolating("a")], [*APP, *tracks, isolating("a", "b")])

    assert any(is_worse and "Deployment default/client" in who for _, is_worse, who in found)
