import pytest

from proxy.cluster.objects import Conditions, Hint, Hints
from tests.support.manifests import (
    HTTP,
    build,
    endpoint,
    endpoint_slice,
    manifest,
    pod,
    service,
    targets,
    workload,
)

NAMED = [{"port": 80, "targetPort": "http"}]


def only_endpoint(cluster):
    ((found,),) = (each.endpoints for each in cluster.slices.values())
    return found


def test_a_selector_needs_every_label_and_the_namespace():
    labels = {"app": "web", "tier": "front"}
    elsewhere = pod("c", ip="10.1.0.4", labels=labels)
    elsewhere["metadata"]["namespace"] = "other"
    pods = pod("a", ip="10.1.0.2", labels=labels), pod("b", ip="10.1.0.3"), elsewhere
    assert targets(build(service(selector=labels), *pods)) == [("10.1.0.2", 80)]


def test_a_named_port_is_looked_up_in_each_pod():
    def holding(**port):
        return [{"name": "c", "ports": [HTTP | port]}]

    sidecar = [holding(containerPort=15000)[0] | {"restartPolicy": "Always"}]
    cluster = build(
        service(ports=NAMED),
        pod("old", ip="10.1.0.2"),
        pod("new", ip="10.1.0.3", containers=holding(containerPort=9090)),
        pod("sidecar", ip="10.1.0.4", containers=[], initContainers=sidecar),
        pod("init", ip="10.1.0.5", containers=[], initContainers=holding()),
        pod("udp", ip="10.1.0.6", containers=holding(protocol="UDP")),
    )
    assert targets(cluster) == [("10.1.0.2", 8080), ("10.1.0.3", 9090), ("10.1.0.4", 15000)]


@pytest.mark.parametrize(
    ("ready", "terminating", "publish", "expected"),
    [
        (True, False, False, Conditions(True, True, False)),
        (False, False, False, Conditions(False, False, False)),
        (True, True, False, Conditions(False, True, True)),
        (False, True, True, Conditions(True, False, True)),
    ],
)
def test_conditions_follow_the_pod(ready, terminating, publish, expected):
    backend = pod("a", ready=ready)
    backend["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z" if terminating else None
    cluster = build(service(publishNotReadyAddresses=publish), backend)
    assert only_endpoint(cluster).conditions == expected


@pytest.mark.parametrize(
    ("preference", "expected"),
    [
        (None, None),
        ("PreferClose", Hints((Hint("zone-b"),))),
        ("PreferSameZone", Hints((Hint("zone-b"),))),
        ("PreferSameNode", Hints((Hint("zone-b"),), (Hint("worker-2"),))),
    ],
)
def test_traffic_distribution_gives_hints(preference, expected):
    cluster = build(service(trafficDistribution=preference), pod("a", "worker-2"))
    assert only_endpoint(cluster).hints == expected


def test_slices_hold_one_family_and_at_most_a_hundred_endpoints():
    cluster = build(service(ipFamilyPolicy="RequireDualStack"), workload(replicas=120))
    sizes = [(each.address_type, len(each.endpoints)) for each in cluster.slices.values()]
    assert sizes == [("IPv4", 100), ("IPv4", 20), ("IPv6", 100), ("IPv6", 20)]


def test_a_service_can_select_one_pod_of_a_stateful_set():
    selector = {"statefulset.kubernetes.io/pod-name": "web-1"}
    cluster = build(service(selector=selector), workload(kind="StatefulSet", replicas=3))
    assert len(targets(cluster)) == 1


def test_a_headless_services_slices_are_marked():
    cluster = build(service(clusterIP="None"), workload())
    assert [each.is_excluded for each in cluster.slices.values()] == [True]


@pytest.mark.parametrize(("manager", "count"), [(None, 1), ("mesh.example", 2)])
def test_given_slices_replace_derived_ones_unless_another_controller_made_them(manager, count):
    given = endpoint_slice(endpoint("203.0.113.5"), manager=manager)
    assert len(targets(build(service(), pod("a"), given))) == count


def legacy(labels=None):
    subset = {
        "addresses": [{"ip": "203.0.113.5"}, {"ip": "2001:db8:3::5"}],
        "notReadyAddresses": [{"ip": "203.0.113.6"}],
        "ports": [{"port": 5432}],
    }
    return manifest("Endpoints", "web", labels, subsets=[subset])


def test_endpoints_are_mirrored_by_family():
    cluster = build(service(selector={}), legacy())
    assert [
        (each.address_type, [(one.addresses[0], one.conditions.ready) for one in each.endpoints])
        for each in cluster.slices.values()
    ] == [
        ("IPv4", [("203.0.113.5", True), ("203.0.113.6", False)]),
        ("IPv6", [("2001:db8:3::5", True)]),
    ]


def test_endpoints_are_not_mirrored_under_a_selector_or_when_labelled_so():
    assert not targets(build(service(), legacy()))
    skipped = legacy({"endpointslice.kubernetes.io/skip-mirror": "true"})
    assert not targets(build(service(selector={}), skipped))
