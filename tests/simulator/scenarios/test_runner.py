import re

import pytest

from simulator.scenarios.runner import run_scenario
from simulator.scenarios.simulated import SimulatedBed, simulate
from tests.support.scenarios import scenario, send, web

BOTH = {"endpoints": ["web-1", "web-2"]}


def faults(*steps, mode="nftables", **fields):
    """Of the last check, without the addresses that follow names."""
    found = simulate(scenario(*steps, **fields), mode)[-1].faults
    return [re.sub(r" \([\d.:]+\)", "", fault) for fault in found]


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ("delivered", []),
        ("dropped", ["expected dropped, got delivered to web-1, delivered to web-2"]),
        ({"endpoints": ["web-1"]}, ["reached web-2, expected web-1"]),
        ({"endpoints": ["web-1", "web-2", "client"]}, ["never reached client"]),
        (
            {"endpoints": ["web-1", "web-2:81"]},
            ["never reached web-2", "reached web-2, expected web-1, web-2"],
        ),
        ({"masqueraded": ["web-2"]}, ["web-2 saw client, expected a masqueraded address"]),
        (
            {"source": "outside"},
            ["web-1 saw client, expected outside", "web-2 saw client, expected outside"],
        ),
    ],
)
def test_each_part_of_an_expectation_can_fail(expect, found):
    assert faults(send(expect)) == found


def test_an_unwanted_masquerade_is_a_fault():
    assert faults(send({"masqueraded": False}, "web-1")) == [
        "web-1 saw gateway/node-1, expected the sender's address"
    ]


def test_staying_with_an_endpoint_fails_without_affinity():
    steps = send(BOTH, remember="first"), send({"sameAs": "first"})

    assert len(faults(*steps)) == 1
    assert faults(*steps, objects=[web(sessionAffinity="ClientIP")]) == []


def test_paced_connections_reach_another_endpoint_only_past_the_timeout():
    config = {"clientIP": {"timeoutSeconds": 10}}
    objects = [web(sessionAffinity="ClientIP", sessionAffinityConfig=config)]

    assert faults(send(BOTH, pause=11), objects=objects) == []
    assert faults(send(BOTH, pause=9), objects=objects)[0].startswith("never reached")


def test_modes_limit_a_step_and_expect_in_replaces_its_expectation():
    limited = send("delivered") | {"modes": ["ipvs"]}
    story = scenario(limited, send("delivered") | {"expectIn": {"iptables": "dropped"}})

    passed = {mode: [not each.faults for each in simulate(story, mode)] for mode in story.modes}

    assert passed == {"nftables": [True], "iptables": [False], "ipvs": [True, True]}


def test_a_difference_from_upstream_is_passed_on_and_excuses_nothing():
    story = scenario(send("dropped") | {"upstreamDiffers": {"ipvs": "It delivers."}})

    results = {mode: simulate(story, mode)[0] for mode in story.modes}

    assert [each.upstream_differs for each in results.values()] == [None, None, "It delivers."]
    assert all(each.faults for each in results.values())


def test_unreachable_is_neither_dropped_nor_rejected():
    story = scenario(*(send(each, to="203.0.113.99:80") for each in ("dropped", "rejected")))
    bed = SimulatedBed(story, "nftables")
    assert all(result.faults for result in run_scenario(story, "nftables", bed))


def test_a_plain_restart_keeps_the_latest_flags():
    steps = {"restart": {"flags": ["--masquerade-all"]}}, {"restart": True}

    assert faults(*steps, send({"masqueraded": True})) == []


def test_shares_must_be_as_expected():
    assert faults(send({"shares": {"web-1": 50, "web-*": 100}})) == []
    assert faults(send({"shares": {"web-1": 49}}))[0].endswith("got 50.0%, expected 49.0%")


def test_a_connection_must_raise_the_named_counter_alone():
    def counted(series, flags=("--service-metrics",)):
        return faults(send("delivered") | {"counted": series}, flags=list(flags))

    assert counted({"web:http": "forwarded"}) == []
    assert counted({}) == ["default/web:http forwarded rose by 1, expected 0"]
    assert counted({"web:http": "forwarded"}, ()) == [
        "default/web:http forwarded rose by 0, expected 1"
    ]


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_a_tcp_flow_keeps_an_endpoint_that_new_connections_have_lost(mode):
    first, later = (send({"endpoints": ["web-2"]}, flow="a") for _ in range(2))
    story = scenario(first, {"endpoints": {"web": ["web-1"]}}, later, endpoints={"web": ["web-2"]})

    assert [each.faults for each in simulate(story, mode)] == [(), ()]
