from itertools import permutations

import pytest

from proxy.cluster.objects import HEADLESS_LABEL, PROXY_NAME_LABEL
from proxy.net import Family, format_address
from proxy.plan.capabilities import Capabilities, Feature
from tests.support.planning import (
    changes,
    endpoints,
    every_feature,
    planner,
    service,
    service_cidr,
)


def frontends(plan, name, family=Family.IPV4):
    ports = plan.plans[family].services[f"ns/{name}"].ports
    return [
        (each.address and format_address(each.address), each.port)
        for port in ports
        for each in port.frontends
    ]


@pytest.mark.parametrize(
    "ignored",
    [
        service("web", "None", clusterIP="None"),
        service("web"),
        service("web", "10.96.0.1", type="ExternalName"),
        service("web", "10.96.0.1", labels={PROXY_NAME_LABEL: ""}),
    ],
)
def test_services_that_are_not_ours_are_left_out_quietly(ignored):
    update = planner().update(changes(ignored))
    assert (update.changed[Family.IPV4], update.new_problems) == ([], [])


def test_the_headless_label_means_nothing_on_a_service():
    plan = planner(service("web", "10.96.0.1", labels={HEADLESS_LABEL: ""}))
    assert frontends(plan, "web") == [("10.96.0.1", 80)]


def test_only_balancer_addresses_in_vip_mode_are_intercepted():
    ingress = [{"ip": "203.0.113.1", "ipMode": "Proxy"}, {"hostname": "lb"}, {"ip": "203.0.113.2"}]
    plan = planner(service("web", "10.96.0.1", ingress=ingress))
    assert frontends(plan, "web") == [("10.96.0.1", 80), ("203.0.113.2", 80)]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"externalIPs": ["nonsense"]}, "spec.externalIPs"),
        ({"externalIPs": ["2001:db8::9"]}, "spec.externalIPs"),
        ({"externalIPs": ["127.0.0.1"]}, "spec.externalIPs"),
        ({"externalIPs": ["0.0.0.0"]}, "spec.externalIPs"),
        ({"externalIPs": ["239.1.1.1"]}, "spec.externalIPs"),
        ({"ingress": ["255.255.255.255"]}, "status.loadBalancer.ingress"),
        ({"ingress": ["300.0.0.1"]}, "status.loadBalancer.ingress"),
        ({"loadBalancerSourceRanges": ["10.0.0.0/40"]}, "spec.loadBalancerSourceRanges"),
        ({"loadBalancerSourceRanges": ["fd00::/8"]}, "spec.loadBalancerSourceRanges"),
        ({"ports": [{"port": 80}, {"name": "b", "port": 70000}]}, "spec.ports[1].port"),
        ({"ports": [{"port": 80, "nodePort": -1}]}, "spec.ports[0].nodePort"),
        (
            {"ports": [{"port": 80}, {"name": "b", "port": 1, "protocol": "X"}]},
            "spec.ports[1].protocol",
        ),
        ({"ports": [{"port": 80}, {"port": 81}]}, "spec.ports[1].name"),
        ({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 80}]}, "spec.clusterIPs"),
    ],
)
def test_a_bad_entry_is_skipped_with_one_warning(spec, field):
    plan = planner()
    (problem,) = plan.update(changes(service("web", "10.96.0.1", **spec))).new_problems
    assert str(problem).startswith(f"Service ns/web: {field}: ")
    assert frontends(plan, "web") == [("10.96.0.1", 80)]
    assert plan.update(changes(endpoints("web", "10.244.1.1"))).new_problems == []
    assert plan.problems("ns/web") == [problem]


@pytest.mark.parametrize("address", ["nonsense", "fd00::1"])
def test_a_bad_endpoint_spares_the_others(address):
    plan = planner(service("web", "10.96.0.1"))
    (problem,) = plan.update(changes(endpoints("web", address, "10.244.1.1"))).new_problems
    assert str(problem).startswith(f"EndpointSlice ns/web-IPv4: endpoints[].addresses: '{address}'")
    assert len(plan.plans[Family.IPV4].services["ns/web"].ports[0].cluster_pool) == 1


def test_a_bad_service_range_spares_the_others():
    plan = planner()
    (problem,) = plan.update(changes(service_cidr("nonsense", "10.96.0.0/12"))).new_problems
    assert problem.kind == "ServiceCIDR"
    assert list(map(str, plan.plans[Family.IPV4].node.service_cidrs)) == ["10.96.0.0/12"]


RIVALS = [
    service("z-old", "10.96.0.1", externalIPs=["203.0.113.1"], created="2024-01-01T00:00:00Z"),
    service("a-new", "10.96.0.2", externalIPs=["203.0.113.1"], created="2025-01-01T00:00:00Z"),
    service("thief", "10.96.0.3", externalIPs=["10.96.0.2"], created="2020-01-01T00:00:00Z"),
]


@pytest.mark.parametrize("order", list(permutations(RIVALS)))
def test_a_conflict_has_the_same_winner_in_any_order(order):
    plan = planner()
    problems = [each for rival in order for each in plan.update(changes(rival)).new_problems]
    assert frontends(plan, "z-old") == [("10.96.0.1", 80), ("203.0.113.1", 80)]
    assert frontends(plan, "a-new") == [("10.96.0.2", 80)]
    assert frontends(plan, "thief") == [("10.96.0.3", 80)]
    assert sorted((each.key, each.message, bool(each.event)) for each in problems) == [
        ("ns/a-new", "203.0.113.1:80/TCP is taken by Service ns/z-old", True),
        ("ns/thief", "10.96.0.2:80/TCP is taken by Service ns/a-new", True),
    ]


def test_the_loser_takes_over_when_the_winner_goes():
    plan = planner(*RIVALS)
    assert plan.update(changes(deleted=RIVALS[:1])).changed[Family.IPV4] == ["ns/a-new", "ns/z-old"]
    assert ("203.0.113.1", 80) in frontends(plan, "a-new")
    assert plan.problems("ns/a-new") == []


def test_a_relabelled_slice_moves_to_its_new_service():
    plan = planner(service("a", "10.96.0.1"), service("b", "10.96.0.2"))
    for owner in "ab":
        plan.update(changes(endpoints(owner, "10.244.1.1", name="shared")))
    services = plan.plans[Family.IPV4].services
    assert [len(services[key].ports[0].cluster_pool) for key in ("ns/a", "ns/b")] == [0, 1]


def test_the_plan_does_not_depend_on_the_order_of_events():
    backwards = planner()
    for each in reversed(every_feature()):
        backwards.update(changes(each))
    assert backwards.plans == planner(*every_feature()).plans


@pytest.mark.parametrize("size", [10, 1000])
def test_one_change_replans_one_service_whatever_the_size(size):
    plan = planner(*[service(f"s{n}", f"10.96.{n >> 8}.{n & 255}") for n in range(size)])
    update = plan.update(changes(endpoints("s5", "10.244.1.1")))
    assert (update.replanned, update.changed) == (1, {Family.IPV4: ["ns/s5"], Family.IPV6: []})
    assert plan.update(changes(endpoints("s5", "10.244.1.1"))).changed[Family.IPV4] == []


@pytest.mark.parametrize(
    ("feature", "field", "asks"),
    [
        (Feature.AFFINITY, "spec.sessionAffinity", {"sessionAffinity": "ClientIP"}),
        (
            Feature.SOURCE_RANGES,
            "spec.loadBalancerSourceRanges",
            {"loadBalancerSourceRanges": ["192.0.2.0/24"]},
        ),
        (
            Feature.SCTP,
            "spec.ports[1].protocol",
            {"ports": [{"port": 80}, {"name": "s", "port": 9, "protocol": "SCTP"}]},
        ),
    ],
)
def test_a_feature_that_the_mode_refuses_is_left_out_and_reported(feature, field, asks):
    def planned(refuses, **spec):
        web = service("web", "10.96.0.1", ingress=["203.0.113.1"], **spec)
        return planner(web, capabilities=Capabilities(refuses=frozenset(refuses)))

    refusing = planned([feature], **asks)
    assert refusing.plans == planned([]).plans != planned({*Feature} - {feature}, **asks).plans
    assert [(each.field, each.event) for each in refusing.problems("ns/web")] == [
        (field, "UnsupportedFeature")
    ]
