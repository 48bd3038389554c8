"""The faults that keep coming back in upstream's Windows mode."""

import pytest
from msgspec.structs import replace

from proxy.kernel.hns.api import Code, Listener, MappingFlags
from proxy.net import Family, Transport, parse_address
from tests.support.hns import add_pod, remote_addresses, writes
from tests.support.planning import endpoint, endpoints, every_feature, service
from tests.support.windows_rig import LOCAL_POD, SOURCE_VIP, WindowsRig, bridge, overlay

WEB = service("web", "10.96.0.1")
CLUSTER_IP, BALANCER_IP = "10.96.0.1:80/TCP", "203.0.113.1:80/TCP"
HERE = endpoint(LOCAL_POD, node="here")


def exposed(**spec):
    ports = [{"port": 80, "nodePort": 30080}]
    return service("web", "10.96.0.1", ports=ports, ingress=["203.0.113.1"], **spec)


@pytest.mark.parametrize("network", [bridge, overlay])
def test_1_a_restart_adopts_what_exists_and_writes_nothing(network):
    flags, families = [SOURCE_VIP], list(Family) if network is bridge else [Family.IPV4]
    first = WindowsRig(*every_feature(), flags=flags, kernel=network(), families=families)
    before = dict(first.hns.balancers), dict(first.hns.endpoints)
    first.hns.calls.clear()

    second = WindowsRig(*every_feature(), flags=flags, kernel=first.kernel, families=families)
    second.run_for(100)

    assert len(before[0]) > 20
    assert (second.hns.balancers, second.hns.endpoints) == before
    assert writes(second.hns) == {}


def test_1_a_restart_removes_only_what_went_while_it_was_down():
    both = WEB, endpoints("web", "10.244.2.1")
    first = WindowsRig(*both, service("old", "10.96.0.2"), endpoints("old", "10.244.2.2"))
    first.hns.calls.clear()

    second = WindowsRig(*both, kernel=first.kernel)

    assert writes(second.hns) == {"delete_balancer": 1, "delete_endpoint": 1}
    assert second.pools == {CLUSTER_IP: ["10.244.2.1"]}


@pytest.mark.parametrize("damage", ["deleted", "emptied"])
def test_2_a_load_balancer_that_vanishes_is_repaired(damage):
    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1", HERE))
    [(key, balancer)] = rig.hns.balancers.items()
    rig.hns.remove_balancer(key)
    if damage == "emptied":
        rig.hns.add_balancer(replace(balancer, endpoints=frozenset()), key)

    rig.run_for(2)

    assert rig.pools == {CLUSTER_IP: [LOCAL_POD, "10.244.2.1"]}
    assert sum(result.is_repair for _, result in rig.syncs) == 1


def test_3_an_outage_is_not_read_as_absence():
    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1"))
    rig.hns.calls.clear()
    rig.hns.is_down = True
    rig.run_for(60)
    rig.deliver(service("new", "10.96.0.2"), endpoints("new", "10.244.2.1"))
    assert rig.errors
    assert all("0x800706B5" in error for error in rig.errors)

    rig.hns.is_down = False
    rig.run_for(10)

    assert writes(rig.hns) == {"create_balancer": 1}
    assert rig.pools == {CLUSTER_IP: ["10.244.2.1"], "10.96.0.2:80/TCP": ["10.244.2.1"]}


@pytest.mark.parametrize(
    "call", ["network", "endpoint_ids", "endpoint", "balancer_ids", "balancer"]
)
def test_3_nor_is_one_failed_reading_at_a_restart(call):
    objects = WEB, endpoints("web", "10.244.2.1", HERE)
    kernel = WindowsRig(*objects).kernel
    kernel.hns.calls.clear()
    kernel.hns.fail_next(call, Code.SERVICE_DOWN)

    rig = WindowsRig(*objects, kernel=kernel)
    rig.run_for(10)

    assert (len(rig.errors), rig.loop.has_synced, writes(rig.hns)) == (1, True, {})


def test_4_a_policy_whose_deletion_failed_does_not_pass_as_current():
    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1"))
    rig.hns.fail_next("delete_balancer", times=3)

    rig.deliver(service("web", "10.96.0.1", sessionAffinity="ClientIP"))
    assert rig.balancer(CLUSTER_IP).mappings[0].distribution == 0
    rig.run_for(15)

    assert rig.balancer(CLUSTER_IP).mappings[0].distribution == 2
    assert rig.failures() == {("delete", "clusterip", "other"): 3}


def test_4_a_stale_policy_that_collides_is_replaced_at_once():
    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1"))
    stale = replace(rig.balancer(CLUSTER_IP), vips=(parse_address("10.96.0.2"),))
    rig.hns.add_balancer(stale)

    rig.deliver(service("new", "10.96.0.2"), endpoints("new", "10.244.2.2"))

    assert (rig.pools["10.96.0.2:80/TCP"], rig.errors) == (["10.244.2.2"], [])


@pytest.mark.parametrize("is_listed_yet", [False, True])
def test_5_when_a_pod_here_reuses_an_address_the_remote_endpoint_goes(is_listed_yet):
    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1"))
    pod = add_pod(rig.hns, "10.244.2.1")

    if is_listed_yet:
        rig.deliver(endpoints("web", endpoint("10.244.2.1", node="here")))
    else:
        rig.run_for(2)

    assert (rig.balancer(CLUSTER_IP).endpoints, remote_addresses(rig.hns)) == ({pod}, [])


def test_5_a_local_endpoint_is_never_deleted_and_never_doubled():
    rig = WindowsRig(WEB, endpoints("web", HERE))
    [pod] = rig.hns.endpoints

    rig.deliver(endpoints("web", LOCAL_POD))
    assert rig.balancer(CLUSTER_IP).endpoints == {pod}
    rig.deliver(deleted=[WEB])
    rig.run_for(100)

    assert list(rig.hns.endpoints) == [pod]
    assert writes(rig.hns).keys() == {"create_balancer", "delete_balancer"}


def test_5_an_address_that_moves_away_gets_a_remote_endpoint_once_its_pod_is_gone():
    rig = WindowsRig(WEB, endpoints("web", LOCAL_POD))
    rig.hns.remove_endpoint(*rig.hns.endpoints)

    rig.run_for(2)

    assert (rig.pools, remote_addresses(rig.hns)) == ({CLUSTER_IP: [LOCAL_POD]}, [LOCAL_POD])


def test_6_scaling_modifies_each_load_balancer_in_place():
    rig = WindowsRig(exposed(), endpoints("web", "10.244.2.1"))
    ids = set(rig.hns.balancers)

    for pool in (["10.244.2.1", "10.244.2.2"], ["10.244.2.2"]):
        rig.deliver(endpoints("web", *pool))
        assert list(rig.pools.values()) == [pool] * 3

    assert set(rig.hns.balancers) == ids
    for outer in (BALANCER_IP, "*:30080/TCP"):
        assert MappingFlags.EXTERNAL_VIP in rig.balancer(outer).mappings[0].flags


def test_6_endpoints_that_serve_while_they_terminate_keep_every_frontend():
    rig = WindowsRig(exposed(externalTrafficPolicy="Local"), endpoints("web", HERE))
    rig.hns.calls.clear()

    ending = endpoint(LOCAL_POD, node="here", ready=False, serving=True, terminating=True)
    rig.deliver(endpoints("web", ending))

    assert (list(rig.pools.values()), writes(rig.hns)) == ([[LOCAL_POD]] * 3, {})


def test_7_each_frontend_follows_its_own_policy():
    rig = WindowsRig(exposed(externalTrafficPolicy="Local"), endpoints("web", "10.244.2.1"))
    assert rig.pools == {CLUSTER_IP: ["10.244.2.1"]}

    rig.deliver(exposed(internalTrafficPolicy="Local"), endpoints("web", "10.244.2.1", HERE))
    everywhere = [LOCAL_POD, "10.244.2.1"]
    assert rig.pools == {
        CLUSTER_IP: [LOCAL_POD],
        BALANCER_IP: everywhere,
        "*:30080/TCP": everywhere,
    }


def test_8_a_health_port_that_is_taken_is_reported_and_blocks_nothing():
    kernel = bridge()
    add_pod(kernel.hns, "10.244.1.2", name="cbr0")
    kernel.hns.taken.add(Listener(Family.IPV4, parse_address("203.0.113.1"), Transport.TCP, 10256))
    flags = ["--forward-healthcheck-vip"]

    rig = WindowsRig(exposed(), endpoints("web", "10.244.2.1"), flags=flags, kernel=kernel)
    rig.run_for(100)

    assert (rig.errors, len(rig.pools)) == ([], 3)
    assert rig.failures().keys() == {("create", "healthcheck", "port_already_exists")}
    [event] = rig.events
    assert (event.reason, "203.0.113.1:10256/TCP" in event.note) == ("HnsRefused", True)

    kernel.hns.taken.clear()
    rig.run_for(31)
    assert rig.pools["203.0.113.1:10256/TCP"] == ["10.244.1.2"]
