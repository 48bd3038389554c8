import pytest

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Conditions
from proxy.net import Cidr, format_address
from simulator.model.cluster import InputError
from tests.support.manifests import (
    applied,
    build,
    endpoint,
    endpoint_slice,
    manifest,
    node,
    pod,
    service,
    spec_of,
    targets,
    workload,
)


def placement(cluster):
    return {key.removeprefix("default/"): each.node for key, each in cluster.pods.items()}


def addresses(cluster, name):
    return [format_address(each) for each in cluster.pods[f"default/{name}"].addresses]


def assert_pods_lie_in_their_nodes_ranges(cluster):
    taken = [address for each in cluster.pods.values() for address in each.addresses]
    assert len(set(taken)) == len(taken)
    for each in cluster.pods.values():
        for ranges in (NodeFacts.of(cluster.nodes[each.node]).pod_cidrs, cluster.pod_cidrs):
            assert all(any(address in cidr for cidr in ranges) for address in each.addresses)


@pytest.mark.parametrize(
    ("kind", "spec", "names"),
    [
        ("Deployment", {}, ["web-0"]),
        ("Deployment", {"replicas": 0}, []),
        ("ReplicaSet", {"replicas": 2}, ["web-0", "web-1"]),
        ("ReplicationController", {"replicas": 2}, ["web-0", "web-1"]),
        ("StatefulSet", {"replicas": 2, "ordinals": {"start": 5}}, ["web-5", "web-6"]),
        ("DaemonSet", {}, ["web-worker-1", "web-worker-2", "web-worker-3"]),
        ("Job", {"parallelism": 5, "completions": 2}, ["web-0", "web-1"]),
        ("Job", {"suspend": True}, []),
    ],
)
def test_workloads_make_pods(kind, spec, names):
    assert list(placement(build(workload(kind=kind, **spec)))) == names


def test_workloads_of_one_name_keep_their_pods_apart():
    assert len(build(workload(), workload(kind="StatefulSet")).pods) == 2


@pytest.mark.parametrize(("nodes", "replicas"), [(1, 2), (5, 5), (2, 700), (300, 300)])
def test_replicas_spread_evenly_over_any_number_of_nodes(nodes, replicas):
    cluster = build(workload(replicas=replicas), nodes=nodes)
    placed = list(placement(cluster).values())
    assert [placed.count(name) for name in cluster.nodes] == [replicas // nodes] * nodes
    assert_pods_lie_in_their_nodes_ranges(cluster)


@pytest.mark.parametrize("nodes", [0, -1, 5001])
def test_the_number_of_nodes_is_bounded(nodes):
    with pytest.raises(InputError, match="from 1 to 5000"):
        build(nodes=nodes)


@pytest.mark.parametrize("text", ["192.168.0.0/16", "172.16.5.0/24"])
def test_made_up_pods_lie_in_the_cluster_cidr(text):
    cluster = build(workload(replicas=6), pod_cidrs=[Cidr.parse(text)])
    assert all(each.addresses[0] in Cidr.parse(text) for each in cluster.pods.values())


def test_node_names_selectors_and_taints_decide_placement():
    cluster = build(
        node("control", taints=[{"key": "control", "effect": "NoSchedule"}]),
        node("cordoned", unschedulable=True),
        node("fast", labels={"disk": "ssd"}),
        workload("any", replicas=2),
        workload("pinned", pod={"nodeName": "control"}),
        workload("agent", "DaemonSet", pod={"tolerations": [{"operator": "Exists"}]}),
        workload("picky", "DaemonSet", pod={"nodeSelector": {"disk": "ssd"}}),
        workload("homeless", pod={"nodeSelector": {"disk": "tape"}}),
    )
    assert placement(cluster) == {
        "any-0": "fast",
        "any-1": "fast",
        "pinned-0": "control",
        "picky-fast": "fast",
        **{f"agent-{name}": name for name in cluster.nodes},
    }
    assert any("fit no node, of: Deployment default/homeless" in x for x in cluster.assumptions)


def test_made_up_nodes_meet_any_selector():
    cluster = build(workload(pod={"nodeSelector": {"pool": "gpu"}}))
    assert len(cluster.pods) == 1
    assert any("Ignored a nodeSelector" in each for each in cluster.assumptions)


def test_a_host_network_pod_has_its_nodes_addresses():
    cluster = build(workload(pod={"hostNetwork": True, "nodeName": "worker-2"}))
    assert list(cluster.nodes) == ["worker-1", "worker-2", "worker-3"]
    assert addresses(cluster, "web-0") == ["192.0.2.12", "2001:db8:1::c"]


def test_finished_and_unstarted_pods_are_left_out():
    cluster = build(
        applied(pod("done", "a", "10.1.0.5", status={"phase": "Succeeded"})),
        applied(pod("waiting", status={"phase": "Pending"})),
        applied(pod("running", "a", "10.1.0.5", status={"hostIP": "10.0.0.1"})),
    )
    assert placement(cluster) == {"running": "a"}
    assert cluster.nodes["a"].status.addresses[0].address == "10.0.0.1"


def test_nodes_and_pods_are_inferred_from_slices():
    cluster = build(
        endpoint_slice(
            endpoint("10.8.1.5", "a", "web-x", zone="west"),
            endpoint("10.8.2.5", "b"),
            endpoint("203.0.113.5"),
        ),
        endpoint_slice(endpoint("fd08::5", "a", "web-x"), family="IPv6"),
    )
    assert placement(cluster) == {"web-x": "a", "web-10-8-2-5": "b"}
    assert addresses(cluster, "web-x") == ["10.8.1.5", "fd08::5"]
    assert cluster.nodes["a"].metadata.labels.zone == "west"
    assert cluster.pod_cidrs[0] == Cidr.parse("10.8.0.0/16")
    assert_pods_lie_in_their_nodes_ranges(cluster)


def test_an_endpoint_without_a_node_is_found_by_its_address():
    nameless = endpoint_slice(endpoint("10.0.0.1"), endpoint("10.1.0.9"))
    cluster = build(node("a", "10.0.0.1", "10.1.0.0/24"), nameless)
    assert [(each.node, each.host_network) for each in cluster.pods.values()] == [
        ("a", True),
        ("a", False),
    ]


def test_pods_that_share_a_subnet_with_nodes_keep_their_addresses():
    given = ["10.0.1.10", "10.0.1.20", "10.0.1.11", "10.0.1.21"]
    cluster = build(
        node("a", given[0]), node("b", given[1]), pod("x", "a", given[2]), pod("y", "b", given[3])
    )
    assert addresses(cluster, "x") + addresses(cluster, "y") == given[2:]
    assert [each.spec.pod_cidrs for each in cluster.nodes.values()] == [
        ("10.0.2.0/24",),
        ("10.0.3.0/24",),
    ]


def test_the_cluster_cidr_follows_pods_that_ignore_their_nodes_range():
    cluster = build(node("a", "172.18.0.2", "10.244.0.0/24"), pod("x", "a", "192.168.7.5"))
    assert cluster.pod_cidrs == (Cidr.parse("192.168.0.0/16"),)


OWNER = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-abc"}]}
LABELS = {"app": "web", "pod-template-hash": "abc"}
DUMP = {
    "node": applied(node("a", "10.0.0.1", "10.1.0.0/24")),
    "service": applied(service(clusterIP="172.20.0.5")),
    "slice": applied(endpoint_slice(endpoint("10.1.0.5", "a", "web-abc-x"))),
    "pod": applied(pod("web-abc-x", "a", "10.1.0.5", labels=LABELS), **OWNER),
    "replica set": applied(
        workload("web-abc", "ReplicaSet", labels=LABELS),
        ownerReferences=[{"kind": "Deployment", "name": "web"}],
    ),
    "deployment": applied(workload()),
}


@pytest.mark.parametrize("missing", [None, *DUMP])
def test_a_dump_shows_each_pod_once_whatever_it_lacks(missing):
    cluster = build(*(each for name, each in DUMP.items() if name != missing))
    assert placement(cluster) == {"web-abc-x": "a"}
    assert targets(cluster) == [("10.1.0.5", 80)]


def test_unchanged_manifests_over_a_dump_change_nothing():
    assert build(*DUMP.values(), service(), workload()).documents == build(*DUMP.values()).documents


def test_a_changed_service_over_a_dump_keeps_its_address_and_gets_new_slices():
    cluster = build(*DUMP.values(), service(ports=[{"port": 80, "targetPort": "http"}]))
    assert spec_of(cluster)["clusterIP"] == "172.20.0.5"
    assert targets(cluster) == [("10.1.0.5", 8080)]


@pytest.mark.parametrize(
    ("change", "pods", "endpoints"),
    [
        (workload(replicas=3), 3, 3),
        (workload(labels={"app": "renamed"}), 1, 0),
        (workload("canary", labels={"app": "web"}), 2, 2),
    ],
)
def test_a_changed_workload_over_a_dump_is_rolled_out(change, pods, endpoints):
    cluster = build(*DUMP.values(), change)
    assert (len(cluster.pods), len(targets(cluster))) == (pods, endpoints)


def test_inferred_pods_keep_their_labels_ports_and_state_for_a_changed_service():
    conditions = {"ready": False, "serving": True, "terminating": True}
    cluster = build(
        applied(service(ports=[{"port": 1, "targetPort": "http"}])),
        applied(endpoint_slice(endpoint("10.1.0.5", "a", "x", conditions=conditions))),
        service(ports=[{"name": "renamed", "port": 2, "targetPort": "http"}]),
    )
    (remade,) = cluster.slices.values()
    assert [(port.name, port.port) for port in remade.ports] == [("renamed", 80)]
    assert [each.conditions for each in remade.endpoints] == [Conditions(**conditions)]


def test_generated_names_are_distinct():
    nameless = manifest("Pod", "", metadata={"generateName": "job-"})
    assert len(build(nameless, nameless).pods) == 2
