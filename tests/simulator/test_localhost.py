import pytest
from msgspec.structs import replace

from proxy.config.rule_flags import settings_from_flags
from simulator.running.simulation import Simulation
from simulator.verify.verifier import Verifier
from simulator.views.story import tell
from tests.support import localhost as cases
from tests.support.localhost import GATE, RELAYING, endings, localhost
from tests.support.random_cluster import RandomCluster
from tests.support.simulations import cluster_with


def simulation(*flags):
    return Simulation(cluster_with(*cases.services()), settings_from_flags(flags))


def test_a_trace_follows_the_relay():
    relaying = simulation(*RELAYING)
    assert {each: endings(relaying.trace(each)) for each in cases.EXPECTED} == cases.EXPECTED


@pytest.mark.parametrize("flags", [RELAYING[1:], [GATE], [GATE, "--nodeport-addresses=all"]])
def test_it_takes_both_the_gate_and_a_loopback_range(flags):
    [ending] = tell(simulation(*flags), localhost(cases.PLAIN)).endings
    assert "--nodeport-addresses=localhost" in ending.reason


@pytest.mark.parametrize(
    ("port", "words"), [(cases.DATAGRAMS, "only TCP"), (cases.ELSEWHERE, "no endpoint")]
)
def test_a_refusal_is_explained(port, words):
    [ending] = tell(simulation(*RELAYING), localhost(port)).endings
    assert words in ending.reason


def test_a_pin_lasts_until_its_timeout():
    relaying, probe = simulation(*RELAYING), localhost(cases.STICKY)
    relaying.send(probe)
    assert endings(relaying.trace(probe)) == endings([relaying.sent])
    relaying.wait(10801)
    assert len(relaying.trace(probe)) == 2


def test_rules_alone_do_not_say_where_the_relay_leads():
    relaying = simulation(*RELAYING)
    relaying.install("node-1")
    assert endings(relaying.trace(localhost(cases.PLAIN))) == {"unknown"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_the_oracle_agrees(mode, seed):
    made = RandomCluster(seed, mode, ("TCP", "UDP"), annotated=seed % 2 == 1)
    chosen = settings_from_flags([*RELAYING, f"--proxy-mode={mode}"])
    names = ("node_port_cidrs", "node_ports_on_primary", "localhost_relay")
    settings = replace(made.settings, **{name: getattr(chosen, name) for name in names})
    for cluster in (made.cluster, cluster_with(*cases.services())):
        assert Verifier(cluster, settings).suite("cluster").failures == []
