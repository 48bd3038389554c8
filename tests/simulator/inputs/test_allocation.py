import pytest

from proxy.net import Cidr, Family, parse_address
from simulator.inputs.ranges import Pool
from simulator.model.cluster import InputError
from tests.support.manifests import applied, build, manifest, node, service, spec_of, workload
from tests.support.service_specs import ACCEPTED_SPECS

LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def ingress(cluster, name="web"):
    return [each.ip for each in cluster.services[f"default/{name}"].status.load_balancer.ingress]


def test_a_bare_service_gets_the_api_servers_defaults():
    spec = spec_of(build(service(sessionAffinity="ClientIP", clusterIP="10.96.0.5")))
    assert spec == {
        "type": "ClusterIP",
        "selector": {"app": "web"},
        "ports": [{"protocol": "TCP", "port": 80, "targetPort": 80}],
        "clusterIP": "10.96.0.5",
        "clusterIPs": ["10.96.0.5"],
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10800}},
    }


@pytest.mark.parametrize("spec", ACCEPTED_SPECS)
def test_a_completed_cluster_is_complete(spec):
    cluster = build(service(**spec), workload(replicas=2))
    assert build(*cluster.documents.values()).documents == cluster.documents


@pytest.mark.parametrize(
    ("spec", "families", "sizes"),
    [
        ({}, (), [4]),
        ({}, [Family.IPV6], [16]),
        ({"ipFamilies": ["IPv6"]}, (), [16]),
        ({"ipFamilyPolicy": "PreferDualStack"}, (), [4, 16]),
        ({"ipFamilyPolicy": "PreferDualStack"}, [Family.IPV4], [4]),
        ({"ipFamilyPolicy": "RequireDualStack", "clusterIP": "fd00:10:96::5"}, (), [16, 4]),
        ({"ipFamilies": ["IPv6", "IPv4"]}, (), [16, 4]),
    ],
)
def test_addresses_follow_the_family_policy(spec, families, sizes):
    cluster = build(service(type="LoadBalancer", **spec), families=families)
    assert [len(parse_address(each)) for each in spec_of(cluster)["clusterIPs"]] == sizes
    assert [len(parse_address(each)) for each in ingress(cluster)] == sizes


def test_one_port_number_in_two_protocols_shares_a_node_port():
    ports = [{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]
    spec = spec_of(build(service(ports=[*ports, {"name": "c", "port": 54}], **LOCAL)))
    first, second, third = (port["nodePort"] for port in spec["ports"])
    assert first == second
    assert len({first, third, spec["healthCheckNodePort"]}) == 3


def test_unrelated_objects_and_order_change_nothing():
    own = [service(**LOCAL), workload(replicas=3)]
    alone = build(*own).documents
    among_others = build(service("a", **LOCAL), workload("a"), *own[::-1]).documents
    assert alone.items() <= among_others.items()


def test_a_previous_cluster_keeps_all_it_had_however_crowded():
    def crowd(numbers):
        return [each for n in numbers for each in (service(f"s{n}", **LOCAL), workload(f"s{n}"))]

    before = build(*crowd(range(1, 400, 2)))
    after = build(*crowd(range(400)), previous=before, nodes=4)
    assert before.documents.items() <= after.documents.items()
    assert not before.documents.items() <= build(*crowd(range(400))).documents.items()
    specs = [each.spec for each in after.services.values()]
    ports = {n for each in specs for n in (each.ports[0].node_port, each.health_check_node_port)}
    assert len(ports) == 800
    assert len({ingress(after, f"s{n}")[0] for n in range(400)}) == 400


def test_a_later_service_is_younger():
    before = build(service("z"))
    services = build(service("a"), service("z"), previous=before).services
    assert services["default/z"].metadata.creation_timestamp is None
    assert services["default/a"].metadata.creation_timestamp


def test_a_given_service_cidr_is_used_until_it_is_full():
    small = manifest("ServiceCIDR", "small", spec={"cidrs": ["172.20.0.0/29"]})
    cluster = build(small, *(service(name) for name in "abcde"))
    assert list(cluster.service_cidrs) == ["small"]
    assert {spec_of(cluster, name)["clusterIP"] for name in "abcde"} == {
        f"172.20.0.{n}" for n in range(2, 7)
    }
    with pytest.raises(InputError, match="no IPv4 address is left"):
        build(small, *(service(name) for name in "abcdef"))


def test_the_range_of_cluster_ips_is_not_guessed_from_given_ones():
    assert not build(service(clusterIP="10.96.0.5")).service_cidrs


def test_a_made_up_range_keeps_clear_of_nodes():
    cluster = build(node("a", "10.100.0.5"), service())
    assert cluster.service_cidrs["kubernetes"].spec.cidrs == ("172.30.0.0/16",)
    assert parse_address(spec_of(cluster)["clusterIP"]) in Cidr.parse("172.30.0.0/16")


def test_a_made_up_range_never_moves():
    before = build(service())
    after = build(service("squatter", externalIPs=["10.96.0.200"]), previous=before)
    assert after.service_cidrs == before.service_cidrs == build(previous=before).service_cidrs


def test_a_load_balancer_is_made_up_only_for_a_manifest():
    wishing = service(type="LoadBalancer", loadBalancerIP="203.0.113.7")
    assert ingress(build(wishing)) == ["203.0.113.7"]
    assert ingress(build(applied(wishing))) == []


def test_a_pool_hands_out_each_number_once_and_in_the_order_of_its_bands():
    pool = Pool([range(10, 20), range(5)], taken=[12])
    numbers = [pool.allocate("same name") for _ in range(15)]
    assert sorted(numbers[:9]) == [10, 11, *range(13, 20)]
    assert sorted(numbers[9:14]) == [0, 1, 2, 3, 4]
    assert numbers[14] is None
