"""Packets through IPVS: drains, persistence and schedulers."""

import pytest
from msgspec.structs import replace

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from proxy.kernel.ipvs.api import Change, Flags, Forwarding, Verb
from proxy.settings import IpvsSettings, Settings
from simulator.model.outcome import Verdict
from simulator.running.simulation import Simulation
from simulator.views.explain import explained
from tests.support.ipvs import weights
from tests.support.simulations import cluster_with

NODE, VIP = "node-1", "10.96.0.1"
A, B = "10.244.2.11", "10.244.2.12"
WEB = f"{VIP}:80/TCP"


def cluster(*addresses, protocol="TCP", **spec):
    pods = [endpoint(address, "node-2") for address in addresses]
    web = service("web", VIP, protocol=protocol, **spec)
    return cluster_with(web, endpoint_slice("web", pods, protocol=protocol))


def simulate(*addresses, scheduler="rr", **spec):
    settings = Settings(mode="ipvs", ipvs=IpvsSettings(scheduler=scheduler))
    return Simulation(cluster(*addresses, **spec), settings)


def request(protocol="TCP", source_port=None, sender="default/pod-1-1", port=80):
    plain = probe(sender, VIP, port, protocol)
    return replace(plain, sender=replace(plain.sender, port=source_port))


def odds(outcomes):
    return {
        (each.destination or each.verdict).removesuffix(":8080"): round(each.probability, 3)
        for each in outcomes
    }


def edit_first_real_server(simulation, **fields):
    ipvs = simulation.kernel(NODE).ipvs
    first, *_ = ipvs.real_servers(ipvs.virtual_servers()[0].listener)
    ipvs.apply([Change(Verb.EDIT, replace(first, **fields))])


@pytest.fixture
def draining():
    """A has been replaced by B while a client on port 4000 was connected to it."""
    simulation = simulate(A)
    simulation.send(request(source_port=4000))
    simulation.update(cluster(B))
    return simulation


def test_a_removed_tcp_endpoint_keeps_its_connections_until_they_end(draining):
    assert odds(draining.trace(request(source_port=4000))) == {A: 1}
    assert odds(draining.trace(request())) == {B: 1}
    draining.wait(30)
    assert weights(draining.kernel(NODE))[WEB] == {f"{A}:8080": 0, f"{B}:8080": 1}
    draining.wait(900)
    assert weights(draining.kernel(NODE))[WEB] == {f"{B}:8080": 1}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_draining_endpoint_that_returns_has_its_weight_back_for_good(draining, restarts):
    if restarts:
        draining.restart_proxy(NODE)
    assert weights(draining.kernel(NODE))[WEB][f"{A}:8080"] == 0
    draining.update(cluster(A, B))
    assert odds(draining.trace(request(source_port=4000))) == {A: 1}
    draining.wait(1000)
    assert odds(draining.trace(request())) == {A: 0.5, B: 0.5}


def test_a_drain_that_a_restart_inherits_still_ends(draining):
    draining.restart_proxy(NODE)
    draining.wait(1000)
    assert weights(draining.kernel(NODE))[WEB] == {f"{B}:8080": 1}


def test_a_udp_flow_moves_at_once():
    simulation, flow = simulate(A, protocol="UDP"), request("UDP", 4000)
    simulation.send(flow)
    simulation.update(cluster(B, protocol="UDP"))
    assert odds(simulation.send(flow)) == {B: 1}


@pytest.mark.parametrize("scheduler", ["mh", "sh"])
def test_a_hash_passes_over_a_draining_server_only_with_the_fallback_flag(scheduler):
    simulation = simulate(A, B, scheduler=scheduler)
    edit_first_real_server(simulation, weight=0)
    assert odds(simulation.trace(request())) == {B: 1}
    ipvs = simulation.kernel(NODE).ipvs
    ipvs.apply([Change(Verb.EDIT, replace(ipvs.virtual_servers()[0], flags=Flags.NONE))])
    assert odds(simulation.trace(request())) == {B: 0.5, Verdict.REJECTED: 0.5}


@pytest.mark.parametrize(
    ("scheduler", "share"), [("rr", 0.5), ("lc", 0.5), ("wrr", 0.75), ("mh", 0.75), ("fo", 1)]
)
def test_weights_count_as_the_scheduler_counts_them(scheduler, share):
    simulation = simulate(A, B, scheduler=scheduler)
    edit_first_real_server(simulation, weight=3)
    assert odds(simulation.trace(request()))[A] == share


@pytest.mark.parametrize(("scheduler", "endings"), [("sh", 1), ("mh", 2), ("rr", 2)])
def test_only_a_hash_of_the_address_alone_keeps_a_client_in_place(scheduler, endings):
    simulation = simulate(A, B, scheduler=scheduler)
    simulation.send(request())
    assert len(simulation.trace(request())) == endings


def test_a_pin_lasts_until_its_timeout_or_its_server_drains():
    sticky = {"sessionAffinity": "ClientIP"}
    simulation = simulate(A, **sticky)
    simulation.send(request())
    simulation.update(cluster(A, B, **sticky))
    simulation.wait(10799)
    assert odds(simulation.trace(request())) == {A: 1}
    simulation.wait(2)
    assert odds(simulation.trace(request())) == {A: 0.5, B: 0.5}
    simulation.update(cluster(A, **sticky))
    simulation.send(request())
    simulation.update(cluster(B, **sticky))
    assert odds(simulation.trace(request())) == {B: 1}


def test_the_node_reaches_a_cluster_ip_only_because_it_is_masqueraded():
    simulation = simulate(A)
    [outcome] = simulation.trace(request(sender=NODE))
    assert (outcome.destination, outcome.source) == (f"{A}:8080", "192.168.0.1")
    simulation.kernel(NODE).sysctls.write("net.ipv4.vs.conntrack", 0)
    assert odds(simulation.trace(request(sender=NODE))) == {Verdict.DROPPED: 1}


def test_direct_routing_is_unknown_rather_than_guessed():
    simulation = simulate(A)
    edit_first_real_server(simulation, forwarding=Forwarding.DIRECT)
    [outcome] = simulation.trace(request())
    assert outcome.verdict is Verdict.UNKNOWN
    assert f"-r {A}:8080 -g" in outcome.reason


@pytest.mark.parametrize(
    ("external_ip", "verdict"),
    [("2001:db8::1", Verdict.REJECTED), ("fd00:192:168::1", Verdict.DROPPED)],
)
def test_a_refusal_is_lost_if_the_refusing_node_has_taken_the_clients_address(external_ip, verdict):
    web = service("web", "fd00:10:96::1", externalIPs=[external_ip])
    simulation = Simulation(cluster_with(web), Settings(mode="ipvs"))
    [outcome] = simulation.trace(probe(NODE, "fd00:192:168::2", 9))
    assert outcome.verdict is verdict


@pytest.mark.parametrize(("external_ip", "is_taken"), [("192.168.0.1", True), ("192.0.2.1", False)])
def test_a_delivery_that_depends_on_the_arp_cache_says_so(external_ip, is_taken):
    web = service("web", "10.96.0.10", externalIPs=[external_ip])
    pods = endpoint_slice("web", [endpoint("10.244.2.11", "node-2")])
    simulation = Simulation(cluster_with(web, pods), Settings(mode="ipvs"))
    sent = probe("default/pod-1-1", "10.96.0.10", 80)
    [outcome] = simulation.trace(sent)
    caveats = " ".join(explained(simulation, sent, outcome).caveats)
    assert outcome.verdict is Verdict.DELIVERED
    assert ("node-2 also holds node-1's address 192.168.0.1" in caveats) == is_taken
