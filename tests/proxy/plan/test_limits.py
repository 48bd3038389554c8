"""An object that fits in etcd can ask for billions of rules. It must not take the node down."""

import pytest

from proxy.backends import load_mode
from proxy.net import Family
from proxy.plan import endpoints as endpoints_module
from proxy.plan import family
from tests.support.planning import changes, endpoints, planner, service

PORTS = [{"name": f"p{n}", "port": n} for n in range(1, 1001)]
ADDRESSES = [f"198.18.{n >> 8}.{n & 255}" for n in range(1, 301)]


def planned(*objects):
    plan = planner()
    problems = plan.update(changes(*objects)).new_problems
    return plan.plans[Family.IPV4].services["ns/web"].ports, [each.field for each in problems]


def test_too_many_external_frontends_leave_the_cluster_ip():
    ports, problems = planned(service("web", "10.96.0.1", ports=PORTS, externalIPs=ADDRESSES))
    assert [len(port.frontends) for port in ports] == [1] * len(PORTS)
    assert problems == ["spec.ports"]


def test_too_many_source_ranges_close_the_balancer_rather_than_open_it():
    ranges = [f"{address}/32" for address in ADDRESSES]
    web = service(
        "web", "10.96.0.1", ports=PORTS, ingress=["203.0.113.1"], loadBalancerSourceRanges=ranges
    )
    ports, problems = planned(web)
    assert {each.kind for port in ports for each in port.frontends} == {"ClusterIP"}
    assert problems == ["spec.ports"]


def test_a_wide_range_of_ports_on_a_few_addresses_is_served():
    ports, problems = planned(service("web", "10.96.0.1", ports=PORTS, externalIPs=ADDRESSES[:3]))
    assert (len(ports[-1].frontends), problems) == (4, [])


def test_past_the_limit_some_endpoints_still_serve(monkeypatch):
    monkeypatch.setattr(family, "MAX_PATHS", 20)
    web = service("web", "10.96.0.1", externalIPs=ADDRESSES[:1])
    slices = [endpoints("web", *ADDRESSES[n : n + 10], name=f"web-{n}") for n in (10, 20)]
    assert planned(web, slices[0])[1] == []
    [port], problems = planned(web, *slices)
    assert (len(port.cluster_pool), problems) == (10, ["endpoints"])


def test_a_slice_s_ports_that_the_service_lacks_cost_nothing(monkeypatch):
    made, real = [], endpoints_module.Candidate
    monkeypatch.setattr(endpoints_module, "Candidate", lambda *it: made.append(it) or real(*it))
    web = service("web", "10.96.0.1", ports=PORTS[:1])
    planned(web, endpoints("web", *ADDRESSES[:5], ports=PORTS))
    assert len(made) == 5


@pytest.mark.parametrize(
    ("mode", "count", "keeps_it"),
    [("nftables", 10, True), ("nftables", 11, False), ("iptables", 11, False), ("ipvs", 11, True)],
)
def test_affinity_has_a_limit_where_each_endpoint_takes_rules(mode, count, keeps_it):
    web = service("web", "10.96.0.1", ports=PORTS, sessionAffinity="ClientIP")
    plan = planner(capabilities=load_mode(mode).capabilities)
    update = plan.update(changes(web, endpoints("web", *ADDRESSES[:count], ports=PORTS)))
    served = plan.plans[Family.IPV4].services["ns/web"]
    assert (bool(served.affinity_seconds), len(served.ports[0].cluster_pool)) == (keeps_it, count)
    assert [each.field for each in update.new_problems] == ["spec.sessionAffinity"] * (not keeps_it)
