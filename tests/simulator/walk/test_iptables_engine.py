"""Other programs' iptables rules, walked on top of ours."""

import pytest

from proxy.kernel.iptables.api import FILTER, NAT, PrependRule, SetPolicy
from proxy.kernel.iptables.rules import Verdict
from proxy.net import Family
from proxy.settings import Settings
from simulator.inputs import EXAMPLE_CLUSTER, build_cluster, read_file
from simulator.running.simulation import Simulation
from tests.support.iptables import chain, rule

V4 = Family.IPV4
CLUSTER = build_cluster(read_file(EXAMPLE_CLUSTER))
CLIENT = CLUSTER.pods["shop/storefront-0"]
OPAQUE = "-m ttl --ttl-eq 63"


@pytest.fixture
def simulation():
    return Simulation(CLUSTER, Settings(mode="iptables", cluster_cidrs=CLUSTER.pod_cidrs))


def trace(simulation, table, hook, *texts, inner=()):
    operations = [
        chain("THEIRS", *texts),
        chain("INNER", *inner),
        PrependRule(hook, rule("-j THEIRS")),
    ]
    simulation.kernel(CLIENT.node).iptables.commit(V4, table, operations)
    return simulation.trace(simulation.resolver.probe(f"pod/{CLIENT.key}", "svc/shop/cart:7070"))


def shares(outcomes):
    verdicts = {outcome.verdict for outcome in outcomes}
    return {v: round(sum(o.probability for o in outcomes if o.verdict is v), 6) for v in verdicts}


@pytest.mark.parametrize(
    ("texts", "inner", "verdict"),
    [
        (["-i cni+ -p tcp -m multiport --dports 1:65000 -j REJECT"], [], "rejected"),
        (["-p tcp -m tcp --tcp-flags SYN,ACK SYN,ACK -j DROP"], [], "dropped"),
        (["-p tcp -m tcp --tcp-flags ALL NONE -j DROP"], [], "delivered"),
        (["-m conntrack --ctorigdst 10.96.0.0/12 --ctorigdstport 7070 -j DROP"], [], "dropped"),
        (["-d 10.96.0.0/12 -j DROP"], [], "delivered"),
        (["-m addrtype --dst-type LOCAL,MULTICAST -j DROP"], [], "delivered"),
        (["-j MARK --set-xmark 0x3/0x3", "-m mark --mark 0x2/0x2 -j DROP"], [], "dropped"),
        (["-j INNER", "-j DROP"], ["-j RETURN"], "dropped"),
        (["-g INNER", "-j DROP"], ["-j RETURN"], "delivered"),
        (["-j LOG"], [], "delivered"),
        # What isn't modelled matters only if the packet depends on it.
        ([f"{OPAQUE} -j DROP"], [], "unknown"),
        (["-j NFQUEUE --queue-num 1"], [], "unknown"),
        ([f"{OPAQUE} -p udp -j DROP"], [], "delivered"),
        ([f"{OPAQUE} -j LOG"], [], "delivered"),
        ([f"{OPAQUE} -j ACCEPT"], [], "delivered"),
        ([f"{OPAQUE} -j ACCEPT", "-j DROP"], [], "unknown"),
        ([f"{OPAQUE} -j ACCEPT", "-j REJECT"], [], "unknown"),
        ([f"{OPAQUE} -j DROP", "-j DROP"], [], "dropped"),
        ([f"{OPAQUE} -j INNER"], ["-p udp -j DROP"], "delivered"),
        ([f"{OPAQUE} -j INNER"], ["-p tcp -j DROP"], "unknown"),
        ([f"{OPAQUE} -j RETURN", "-p udp -j DROP"], [], "delivered"),
        ([f"{OPAQUE} -j RETURN", "-p tcp -j DROP"], [], "unknown"),
    ],
)
def test_foreign_filter_rules(simulation, texts, inner, verdict):
    assert shares(trace(simulation, FILTER, "FORWARD", *texts, inner=inner)) == {verdict: 1}


def test_an_unknown_ending_names_the_rule(simulation):
    [outcome] = trace(simulation, NAT, "PREROUTING", f"-p tcp {OPAQUE} -j ACCEPT")
    assert f"`{OPAQUE}` is not modelled, in chain THEIRS" in outcome.reason


def test_draws_multiply(simulation):
    draw = "-m conntrack --ctstate NEW -m statistic --mode random"
    rules = f"{draw} --probability 0.5 -j DROP", f"{draw} ! --probability 0.75 -j REJECT"
    found = shares(trace(simulation, FILTER, "FORWARD", *rules))
    assert found == {"dropped": 0.5, "rejected": 0.125, "delivered": 0.375}


def test_an_untracked_packet_skips_nat(simulation):
    assert shares(trace(simulation, "raw", "PREROUTING", "-j CT --notrack")) == {"unreachable": 1}


def test_a_policy_of_drop_is_named(simulation):
    iptables = simulation.kernel(CLIENT.node).iptables
    iptables.commit(V4, FILTER, [SetPolicy("FORWARD", Verdict.DROP)])
    [outcome] = trace(simulation, FILTER, "FORWARD")
    assert outcome.reason == "the policy of chain FORWARD drops it"


def test_hops_name_the_service_port(simulation):
    hops = trace(simulation, FILTER, "FORWARD")[0].hops
    assert any(hop.site.subject.startswith("shop/cart") for hop in hops if hop.site)
