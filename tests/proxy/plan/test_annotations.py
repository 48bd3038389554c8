from collections import Counter
from fractions import Fraction
from random import Random

import pytest

from proxy.backends import load_mode
from proxy.net import Family, Transport
from proxy.plan.hashing import MAX_HASHED_ENDPOINTS, share_out
from proxy.plan.model import HASHES, Endpoint, Target
from tests.support.planning import endpoint, endpoints, planner, service


def planned(extras, *entries, capabilities=None, **spec):
    web = service("web", "10.96.0.1", "fd00:10:96::1", extras=extras, **spec)
    return planner(web, endpoints("web", *entries), capabilities=capabilities)


def ports(planning):
    return planning.plans[Family.IPV4].services["ns/web"].ports


def named(*names, **conditions):
    return [endpoint(f"10.244.2.{ord(name[-1])}", pod=name, **conditions) for name in names]


def shares(split, *entries, **spec):
    (port,) = ports(planned({"split": split}, *entries, **spec))
    pool = Target.LOCAL if spec else Target.CLUSTER
    even = dict.fromkeys(port.pool(pool), Fraction(1, len(port.pool(pool))))
    found = port.spread(pool).shares() if port.spread(pool) else even
    return {chr(each.address[-1]): float(100 * share) for each, share in found.items()}


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("web-canary-*=5,web-*=95", {"a": 5, "b": 47.5, "c": 47.5}),
        (" web-canary-* = 5% ,\n web-* = 95%,\n", {"a": 5, "b": 47.5, "c": 47.5}),
        ("web-*=95,web-canary-*=5", dict.fromkeys("abc", 100 / 3)),
        ("gone-*=50,web-canary-?=1,*=3", {"a": 25, "b": 25, "c": 25, "d": 25}),
        ("web-canary-*=0,web-*=1", {"b": 50, "c": 50}),
        ("web-*=0,gone-*=1", dict.fromkeys("abcd", 25)),
    ],
)
def test_shares(split, expected):
    assert shares(split, *named("web-canary-a", "web-b", "web-c", "db-d")) == expected


def test_a_split_divides_what_readiness_and_the_policy_leave():
    entries = *named("canary-a", ready=False, node="here"), *named("canary-b")
    here = named("web-c", "web-d", node="here")
    assert shares("canary-*=1,*=1", *entries, *here) == {"b": 50, "c": 25, "d": 25}
    local = shares("canary-*=1,*=1", *entries, *here, internalTrafficPolicy="Local")
    assert local == {"c": 50, "d": 50}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("split", "web-*", "'web-*' is not like"),
        ("split", "web-*=0.5", "whole number"),
        ("split", "", "'' is not like"),
        ("split", "a=1,a=2", "twice"),
        ("split", "a=10001", "limit of 10000"),
        ("split", ",".join(f"p{n}=1" for n in range(33)), "the limit is 32"),
        ("split", "a" * 5000, "limit of 4096"),
        ("balance", "maglev", "is not source-hash or random"),
        ("port-ranges", "2000-1000/UDP", "rising range"),
        ("port-ranges", "0-10", "rising range"),
        ("port-ranges", "1-65536", "rising range"),
        ("port-ranges", "1-2/ICMP", "is not like"),
        ("local-fallback", "yes", "is not true or false"),
        ("close-connections", '"\n; flush ruleset', "is not true or false"),
    ],
)
def test_a_bad_value_counts_as_absent_and_is_reported_once(name, text, cause):
    planning = planned({name: text}, *named("a", "b"))
    assert planning.plans == planned({}, *named("a", "b")).plans
    (problem,) = planning.problems("ns/web")
    assert (name in problem.field, problem.event) == (True, "InvalidAnnotation")
    assert cause in problem.message


@pytest.mark.parametrize("mode", ["iptables", "ipvs"])
def test_a_mode_that_cannot_honour_one_says_so(mode):
    asked = {
        "split": "a=1",
        "balance": "source-hash",
        "port-ranges": "1-9",
        "close-connections": "true",
    }
    capabilities = load_mode(mode).capabilities
    planning = planned(asked, *named("a", "b"), capabilities=capabilities)
    assert planning.plans == planned({}, *named("a", "b"), capabilities=capabilities).plans
    assert [each.event for each in planning.problems("ns/web")] == ["UnsupportedFeature"] * 4


def test_ranges_are_joined_and_reach_every_address_but_the_nodes():
    spec = {
        "externalIPs": ["198.51.100.1", "192.0.2.1"],
        "ports": [{"port": 80, "nodePort": 30080}],
    }
    planning = planned({"port-ranges": "20-30/udp, 10-19/UDP, 7, 25-26/UDP"}, "10.244.2.1", **spec)
    found = [
        (p.protocol, p.ranges, len(p.frontends), p.cluster_pool[0].port) for p in ports(planning)
    ]
    assert found[1:] == [(Transport.TCP, ((7, 7),), 2, 0), (Transport.UDP, ((10, 30),), 2, 0)]
    assert ["own address" in each.message for each in planning.problems("ns/web")] == [True]


def test_the_older_service_has_an_addresss_ranges():
    def ranged(name, host, created):
        spec = {"extras": {"port-ranges": f"{host}00-{host}99"}, "externalIPs": ["198.51.100.1"]}
        return service(name, f"10.96.0.{host}", created=created, **spec, ports=[{"port": host}])

    planning = planner(ranged("old", 1, "2020"), ranged("new", 2, "2021"))
    assert planning.problems("ns/old") == []
    assert [each.message for each in planning.problems("ns/new")] == [
        "Service ns/old has the TCP ranges of 198.51.100.1"
    ]


def test_a_fallback_masquerades_only_those_who_would_have_been_dropped():
    spec = {
        "externalTrafficPolicy": "Local",
        "ingress": ["203.0.113.1"],
        "healthCheckNodePort": 31000,
    }
    planning = planned({"local-fallback": "true"}, "10.244.2.1", **spec)
    routes = ports(planning)[0].frontends[1].routes
    assert [route[:2] for route in routes] == [
        ("cluster", False),
        ("cluster", True),
        ("cluster", True),
    ]
    assert "local-fallback" in routes.outside.reason
    assert planning.plans[Family.IPV4].services["ns/web"].health_check.ready_local_addresses == 0
    here = endpoint("10.244.1.1", node="here"), "10.244.2.1"
    assert (
        planned({"local-fallback": "true"}, *here, **spec).plans == planned({}, *here, **spec).plans
    )


def owners(pool):
    held, start = [], 0
    for run in share_out(range(HASHES), sorted(pool)):
        held += [run.endpoint.address] * (run.end - start)
        start = run.end
    return held


@pytest.mark.parametrize("size", [2, 3, 5, 8, 20, 60, 250])
def test_a_hash_is_even_and_an_endpoint_that_leaves_moves_few_of_the_others_clients(size):
    chance = Random(size)
    for _ in range(3):
        pool = [Endpoint(chance.randbytes(4), 80, False) for _ in range(size + 1)]
        before, after, gone = owners(pool), owners(pool[1:]), pool[0].address
        held = Counter(before)
        moved = sum(gone != old != new for old, new in zip(before, after, strict=True))
        assert moved < 0.05 * (HASHES - held[gone])
        assert len(held) == len(pool)
        assert min(held.values()) * len(pool) / HASHES > 0.45
        assert max(held.values()) * len(pool) / HASHES <= 1.2


def test_hashes_are_shared_out_as_in_every_other_release():
    pool = [Endpoint(bytes([10, 244, 2, n]), 80, False) for n in range(1, 6)]
    assert [each[-1] for each in owners(pool)[::4096]] == [
        3,
        5,
        3,
        4,
        5,
        4,
        3,
        5,
        4,
        4,
        4,
        4,
        4,
        1,
        5,
        2,
    ]


def test_too_many_endpoints_turn_the_hash_off():
    many = [f"10.245.{n >> 8}.{n & 255}" for n in range(MAX_HASHED_ENDPOINTS + 1)]
    planning = planned({"balance": "source-hash"}, *many)
    assert ports(planning)[0].cluster_spread is None
    assert "the limit is 1000 endpoints" in str(planning.problems("ns/web"))
