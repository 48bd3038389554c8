"""Partial syncs: they end where a fresh start would, at a cost that fits the change."""

import contextlib
from collections import Counter

import pytest
from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.backends.ipvs import MODE
from proxy.cluster.node_facts import NodeFacts
from proxy.kernel.ipset.api import DEFAULT_MAX_ENTRIES
from proxy.net import Cidr, Family, parse_address
from proxy.plan.planner import Planner
from simulator.model.cluster import Cluster
from simulator.running.node_proxy import changes_between
from tests.support.ipvs import Proxy, bound, state, weights
from tests.support.loop_rig import LoopRig
from tests.support.planning import HERE, endpoint, endpoints, service
from tests.support.random_cluster import RandomCluster

VIP = parse_address("198.51.100.1")


def sync(backend, plan, changed):
    """As the daemon does: after a refusal, it reconciles until that succeeds."""
    with contextlib.suppress(OSError):
        return backend.apply(plan, changed)
    for _ in range(200):
        with contextlib.suppress(OSError):
            return backend.reconcile(plan)
    raise AssertionError("no sync succeeded")


@pytest.mark.parametrize("failure_rate", [0, 0.01])
@pytest.mark.parametrize("seed", range(8))
def test_any_run_of_changes_ends_where_a_fresh_start_would(seed, failure_rate):
    world = RandomCluster(seed, "ipvs", protocols=("TCP", "UDP", "SCTP"))
    node = next(iter(world.cluster.nodes.values()))
    facts = NodeFacts.of(node, NodeFacts.of(node).ips)
    planner = Planner(Family, world.settings, MODE.capabilities, facts)
    kernel, fresh, before = FakeKernel(), FakeKernel(), Cluster()
    for each in (kernel, fresh):
        each.links.add_interface("eth0", facts.ips)
    backends = {family: MODE.create(kernel, family, world.settings) for family in Family}
    kernel.faults.fail_at_random(failure_rate, seed)
    for _ in range(8):
        update = planner.update(changes_between(before, world.cluster))
        for family, plan in planner.plans.items():
            sync(backends[family], plan, update.changed[family])
        before = world.cluster
        world.change()
    kernel.faults.fail_at_random(0)
    for family, plan in planner.plans.items():
        MODE.create(fresh, family, world.settings).reconcile(plan)
        assert not any(backends[family].has_drifted() for _ in range(20))
    assert state(kernel) == state(fresh)


def calls_for_one_new_endpoint(services):
    objects = []
    for n in range(1, services + 1):
        objects += service(f"s{n}", f"10.96.0.{n}"), endpoints(f"s{n}", f"10.244.2.{n}")
    kernel, calls = FakeKernel(), Counter()
    proxy = Proxy(kernel, *objects)
    kernel.faults.check = lambda call: calls.update([call])
    apply = kernel.ipvs.apply

    def counted(changes):
        calls.update(each.verb for each in changes)
        return apply(changes)

    kernel.ipvs.apply = counted
    proxy.change(endpoints("s1", endpoint("10.244.1.9", node="here")))
    made = calls.copy()
    assert weights(kernel)["10.96.0.1:80/TCP"] == {"10.244.1.9:8080": 1}
    return made


def test_an_endpoint_change_costs_the_same_in_any_cluster():
    small, large = calls_for_one_new_endpoint(2), calls_for_one_new_endpoint(200)
    assert small == large
    assert (large["add"], large["edit"], large["delete"], large["add to ipset"]) == (1, 1, 1, 1)


def test_a_named_address_takes_a_node_port_only_while_it_lasts():
    kernel = FakeKernel()
    kernel.links.add_interface("eth0", HERE.ips)
    by_port = service(
        "by-port", "10.96.0.1", type="NodePort", ports=[{"port": 1, "nodePort": 30080}]
    )
    named = service("named", "10.96.0.2", externalIPs=["192.0.2.1"], ports=[{"port": 30080}])
    proxy = Proxy(
        kernel, by_port, endpoints("by-port", "10.244.2.1"), endpoints("named", "10.244.2.2")
    )
    for change, pool in [
        ({}, {"10.244.2.1:8080": 1}),
        ({"added": [named]}, {"10.244.2.2:8080": 1}),
        ({"deleted": [by_port]}, {"10.244.2.2:8080": 1}),
        ({"added": [by_port]}, {"10.244.2.2:8080": 1}),
        ({"deleted": [named]}, {"10.244.2.1:8080": 1}),
        ({"deleted": [by_port]}, None),
    ]:
        proxy.change(*change.get("added", ()), deleted=change.get("deleted", ()))
        assert weights(kernel).get("192.0.2.1:30080/TCP") == pool
        assert "192.0.2.1" not in bound(kernel)


def test_node_ports_follow_the_hosts_addresses():
    kernel = FakeKernel()
    ports = [{"port": 80, "nodePort": 30080}]
    proxy = Proxy(kernel, service("web", "10.96.0.1", type="NodePort", ports=ports))
    proxy.change(node=replace(HERE, host_addresses=(VIP, parse_address("127.0.0.1"))))
    assert weights(kernel).keys() == {"10.96.0.1:80/TCP", "198.51.100.1:30080/TCP"}


def test_an_address_is_bound_only_while_no_other_interface_has_it():
    kernel = FakeKernel()
    proxy = Proxy(kernel, service("web", "10.96.0.1", externalIPs=["198.51.100.1"]))
    kernel.links.add_interface("failover", [VIP])
    proxy.backend.tidy()
    assert (bound(kernel), kernel.ipsets.size("KUBE-BOUND")) == ({"10.96.0.1"}, 1)
    kernel.links.delete("failover")
    proxy.backend.tidy()
    assert (bound(kernel), kernel.ipsets.size("KUBE-BOUND")) == ({"10.96.0.1", "198.51.100.1"}, 2)


def test_our_own_server_inside_the_excluded_ranges_goes_even_if_that_sync_fails():
    kernel, web = FakeKernel(), service("web", "10.96.0.1")
    proxy = Proxy(kernel, web, ipvs={"exclude_cidrs": (Cidr.parse("10.96.0.0/12"),)})
    kernel.faults.fail_next()
    with pytest.raises(OSError, match="memory"):
        proxy.change(deleted=[web])
    proxy.backend.reconcile(proxy.plan)
    assert weights(kernel) == {}


def test_an_endpoint_that_ipvs_refuses_is_reported_and_harms_nothing():
    kernel = FakeKernel()
    proxy = Proxy(kernel, service("web", "10.96.0.1"), endpoints("web", "239.0.0.1", "10.244.2.1"))
    assert not proxy.backend.has_drifted()
    assert not proxy.backend.survey(proxy.plan)(kernel)
    assert not proxy.backend.reconcile(proxy.plan)
    proxy.change(endpoints("web", "239.0.0.1", "10.244.2.2"))
    assert list(map(str, proxy.backend.tidy())) == [
        "Service ns/web: endpoints: IPVS can't forward to 239.0.0.1"
    ]
    proxy.change(endpoints("web", "10.244.2.2"))
    assert (weights(kernel), bound(kernel)) == (
        {"10.96.0.1:80/TCP": {"10.244.2.2:8080": 1}},
        {"10.96.0.1"},
    )
    assert proxy.backend.tidy() == []


def test_a_service_that_lacks_an_endpoint_is_not_up_to_date():
    rig = LoopRig("--proxy-mode=ipvs")
    rig.deliver(service("web", "10.96.0.1"), endpoints("web", "239.0.0.1", "10.244.2.1"))
    rig.run_for(100)
    assert [each.reason for each in rig.events] == ["EndpointRefused"]
    for kind in ("Service", "EndpointSlice"):
        rig.status.api_contact(kind, "")
    described = rig.status.services.describe("ns/web")
    assert (described["doubts"], described["families"]["IPv4"]["upToDate"]) == ([], False)


def test_a_set_outgrows_the_kernels_default_limit():
    kernel = FakeKernel()
    ports = [{"name": str(port), "port": port} for port in range(1, 258)]
    ranges = [f"172.16.{n}.0/24" for n in range(256)]
    spec = {"ports": ports, "ingress": ["198.51.100.1"], "loadBalancerSourceRanges": ranges}
    Proxy(kernel, service("web", "10.96.0.1", **spec))
    assert kernel.ipsets.size("KUBE-ALLOWED-SOURCES") == 257 * 256 > DEFAULT_MAX_ENTRIES
