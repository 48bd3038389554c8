import pytest

from proxy.kernel.nftables.api import Chain, TableId
from proxy.kernel.nftables.rules import DROP, Opaque, rule
from proxy.net import Family, parse_address
from proxy.settings import Settings
from simulator.model.outcome import Cause, Probe, Sender
from simulator.running.simulation import Simulation
from simulator.walk.jenkins import jenkins_hash
from tests.support import netfilter_cases as cases
from tests.support.netfilter_cases import CASES, Case, base, dnat, probe, to


def prepared(case):
    simulation = Simulation(cases.cluster(), Settings())
    simulation.install("node-2")
    case.install(simulation.install("node-1").kernel)
    return simulation


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_walk_does_as_linux_does(case):
    [outcome] = prepared(case).trace(case.probe)
    assert (outcome.verdict, outcome.destination, outcome.source) == case.ending
    assert outcome.probability == 1


@pytest.mark.parametrize(
    ("address", "verdict"), [(cases.REMOTE, "unknown"), (cases.NODE, "delivered")]
)
def test_an_unmodelled_statement_matters_only_to_packets_that_reach_it(address, verdict):
    case = Case(cases.FROM_POD, dnat(cases.REMOTE) + base("filter", "forward", 0), None)
    simulation = prepared(case)
    chains = simulation.kernel("node-1").nftables.tables[TableId(Family.IPV4, "case")].chains
    foreign = rule(to(address), Opaque("limit rate 1/second"), DROP)
    chains["filter-forward-0"] = Chain((foreign,), chains["filter-forward-0"].attachment)
    [outcome] = simulation.trace(case.probe)
    assert outcome.verdict == verdict
    assert ("`limit rate 1/second`" in outcome.reason) == (verdict == "unknown")


def test_a_dormant_table_sees_nothing():
    simulation = prepared(Case(cases.FROM_POD, dnat(cases.REMOTE), None))
    assert simulation.trace(cases.FROM_POD)[0].verdict == "delivered"
    simulation.kernel("node-1").nftables.tables[TableId(Family.IPV4, "case")].is_dormant = True
    assert simulation.trace(cases.FROM_POD)[0].verdict == "unreachable"


def test_a_node_drops_its_own_address_from_outside():
    forged = Probe(Sender(address=parse_address("10.244.1.1")), parse_address(cases.NODE), 8080)
    [outcome] = prepared(Case(forged, [], None)).trace(forged)
    assert (outcome.verdict, outcome.cause) == ("dropped", Cause.MARTIAN)


@pytest.mark.parametrize(("route_localnet", "verdict"), [(0, "dropped"), (1, "delivered")])
def test_loopback_leaves_the_node_only_with_route_localnet(route_localnet, verdict):
    target = cases.Dnat(cases.concat(parse_address(cases.REMOTE), (8080).to_bytes(2)))
    rules = base("nat", "output", -100, [cases.IS_TCP, target]) + cases.MASQUERADE
    case = Case(probe("node-1", "127.0.0.1", 80), rules, None)
    simulation = prepared(case)
    simulation.kernel("node-1").sysctls.write("net.ipv4.conf.all.route_localnet", route_localnet)
    assert simulation.trace(case.probe)[0].verdict == verdict


def test_an_address_that_no_pod_has_is_unreachable():
    case = Case(cases.FROM_POD, dnat("10.244.2.99"), None)
    [outcome] = prepared(case).trace(case.probe)
    assert outcome.verdict == "unreachable"
    assert outcome.reason == "no pod on node-2 has the address 10.244.2.99"


def test_two_masqueraded_flows_never_share_a_port():
    simulation = prepared(Case(cases.FROM_POD, dnat(cases.REMOTE) + cases.MASQUERADE, None))
    for pod in ("default/pod-1-1", "default/pod-1-2"):
        sent = Probe(Sender(pod=pod, port=5000), parse_address(cases.VIP), 80)
        assert simulation.send(sent)[0].verdict == "delivered"
    flows = simulation.kernel("node-1").conntrack.flows(Family.IPV4, sent.protocol, 80)
    assert len({flow.reply.destination_port for flow in flows}) == 2


def test_the_hash_is_lookup3():
    text = b"Four score and seven years ago"
    assert [jenkins_hash(text, 0), jenkins_hash(text, 1)] == [0x17770551, 0xCD628161]
