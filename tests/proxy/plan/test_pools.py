import pytest
from msgspec.structs import replace

from proxy.net import Family, format_address
from tests.support.planning import HERE, changes, endpoint, endpoints, planner, service

LOCAL_POLICY = service(
    "web",
    "10.96.0.1",
    ports=[{"port": 80, "nodePort": 30080}],
    ingress=["203.0.113.1"],
    externalTrafficPolicy="Local",
    healthCheckNodePort=31000,
)
DRAINING = {"ready": False, "serving": True, "terminating": True}
A, B, C = "10.244.1.1", "10.244.1.2", "10.244.1.3"


def planned(*slices, **options):
    return planner(LOCAL_POLICY, *slices, **options).plans[Family.IPV4].services["ns/web"]


def pools(*entries, **options):
    (port,) = planned(endpoints("web", *entries), **options).ports
    return [
        [format_address(e.address) for e in pool] for pool in (port.cluster_pool, port.local_pool)
    ]


@pytest.mark.parametrize(
    ("entries", "cluster", "local"),
    [
        ([endpoint(B), endpoint(A, "here")], [A, B], [A]),
        ([endpoint(A, "here", ready=False), endpoint(B)], [B], []),
        ([endpoint(A, "here", **DRAINING), endpoint(B)], [B], [A]),
        ([endpoint(A, "here", **DRAINING), endpoint(B, **DRAINING)], [A, B], [A]),
        ([endpoint(A, "here", ready=False, serving=False, terminating=True)], [], []),
        ([endpoint(A, "here", ready=False, terminating=True)], [A], [A]),
    ],
)
def test_each_pool_falls_back_to_draining_endpoints_on_its_own(entries, cluster, local):
    assert pools(*entries) == [cluster, local]


@pytest.mark.parametrize(
    ("entries", "cluster"),
    [
        ([endpoint(A, zones=["zone-a"]), endpoint(B, zones=["zone-b"])], [A]),
        ([endpoint(A, zones=["zone-a"]), endpoint(B)], [A, B]),
        ([endpoint(A, zones=["zone-c"]), endpoint(B, zones=["zone-b"])], [A, B]),
        ([endpoint(A, zones=["zone-a"], ready=False), endpoint(B, zones=["zone-b"])], [B]),
        ([endpoint(A, zones=["zone-a"]), endpoint(B, zones=["b"]), endpoint(C, ready=False)], [A]),
        (
            [endpoint(A, zones=["zone-a"], nodes=["x"]), endpoint(B, zones=["b"], nodes=["here"])],
            [B],
        ),
        ([endpoint(A, zones=["zone-a"], nodes=["x"]), endpoint(B, zones=["b"], nodes=["y"])], [A]),
        ([endpoint(A, zones=["zone-a"], **DRAINING), endpoint(B, zones=["b"], **DRAINING)], [A, B]),
    ],
)
def test_hints_narrow_the_cluster_pool(entries, cluster):
    assert pools(*entries)[0] == cluster


def test_node_hints_can_be_turned_off():
    assert pools(endpoint(A, nodes=["here"]), endpoint(B, nodes=["x"]), node_hints=False)[0] == [
        A,
        B,
    ]


def test_a_new_zone_replans_the_pools():
    hinted = endpoints("web", endpoint(A, zones=["zone-a"]), endpoint(B, zones=["zone-b"]))
    plan = planner(LOCAL_POLICY, hinted)
    assert plan.update(changes(), replace(HERE, zone="zone-b")).changed[Family.IPV4] == ["ns/web"]
    (chosen,) = plan.plans[Family.IPV4].services["ns/web"].ports[0].cluster_pool
    assert format_address(chosen.address) == B


@pytest.mark.parametrize("step", [1, -1])
def test_the_live_copy_of_an_address_wins_in_either_order(step):
    twins = [endpoint(A), endpoint(A, "here", **DRAINING)][::step]
    assert pools(*twins, endpoint(B)) == [[A, B], []]


def test_slices_merge_by_port_name_and_protocol_and_keep_their_own_numbers():
    (port,) = planned(
        endpoints("web", A, name="one"),
        endpoints("web", A, name="two", ports=[{"name": "", "port": 9090}]),
        endpoints("web", B, name="udp", ports=[{"name": "", "port": 1, "protocol": "UDP"}]),
        endpoints(
            "web", B, name="rest", ports=[{"name": "x", "port": 2}, {"port": 3}, {"name": ""}]
        ),
        endpoints("web", "example.com", family="FQDN"),
    ).ports
    assert [(format_address(e.address), e.port) for e in port.cluster_pool] == [
        (A, 8080),
        (A, 9090),
    ]


def test_only_ready_local_addresses_count_as_healthy():
    entries = endpoint(A, "here"), endpoint(B, "here", **DRAINING), endpoint(C)
    again = endpoints("web", entries[0], name="again", ports=[{"name": "", "port": 9090}])
    health = planned(endpoints("web", *entries), again).health_check
    assert (health.node_port, health.ready_local_addresses) == (31000, 1)
