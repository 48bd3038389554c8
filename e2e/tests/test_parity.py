"""On random clusters, the simulator predicts exactly the endings that the real kernel gives."""

import json
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from e2e.lab.network import Network
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.parity import Ending, compare
from e2e.lab.probing import send_all
from e2e.lab.zones import TELL_ZONE, confirm_zones
from proxy.kernel.linux import LinuxKernel
from proxy.net import format_address
from proxy.settings import IpvsSettings, Settings
from simulator.running.node_proxy import NodeProxy, changes_between
from simulator.running.simulation import Simulation
from tests.support.random_cluster import RandomCluster
from tests.support.simulations import cluster_with
from tests.support.upstream_oracle import UpstreamDifferences

PROBES_EACH_TIME = 40


def cases(clusters, **in_ci):
    for mode, quick in in_ci.items():
        for seed in range(clusters):
            marks = [pytest.mark.slow] if seed >= quick else []
            marks += [pytest.mark.full_kernel] if mode == "ipvs" else []
            yield pytest.param(mode, seed, marks=marks, id=f"{mode}-{seed}")


class RealNodes:
    """The planner and backend, run in this process on each node's kernel, with no API server."""

    def __init__(self, cluster, settings):
        self.network = Network(cluster)
        self._cluster = cluster
        self._proxies = {}
        if settings.mode == "ipvs":
            self._pin_neighbours()
        for name, host in self.network.nodes.items():
            with host.entered():
                self._proxies[name] = NodeProxy(name, LinuxKernel(), cluster, settings)
        # Nothing makes IPVS forget a client.
        forgetting = {"nftables": self._flush_pins, "iptables": self._clear_recent_lists}
        self._forget_clients = forgetting.get(settings.mode)

    def update(self, cluster):
        # In IPVS mode a node that holds another's address would answer from a leftover server.
        for host in self.network.nodes.values():
            self.network.echo.stop_listening(host)
        self.network.update(cluster)
        for name, proxy in self._proxies.items():
            with self.network.nodes[name].entered():
                proxy.sync(cluster, changes_between(self._cluster, cluster))
        self._cluster = cluster

    def compare_with(self, world):
        simulation = Simulation(world.cluster, world.settings)
        probes = world.probes(PROBES_EACH_TIME)
        return compare(self.network, simulation, probes, self._forget_clients)

    def close(self):
        self.network.close()

    def _pin_neighbours(self):
        # A node ignores ARP from an address that it has taken, so whether the true owner can reach
        # it depends on what is still cached. The simulator has no ARP.
        entries = {}
        for name, host in self.network.nodes.items():
            [link] = json.loads(host.run("ip", "-json", "link", "show", "eth0").stdout)
            entries[name] = [
                f"neighbour replace {format_address(ip)} lladdr {link['address']} dev eth0"
                for ip in self.network.facts[name].ips
            ]
        for name, host in self.network.nodes.items():
            host.ip([line for other in entries.keys() - {name} for line in entries[other]])

    def flush_cached_routes(self):
        # IPVS may keep its route to an IPv6 real server when the node takes that address for its
        # own. Deleting any address makes it look again.
        for host in self.network.nodes.values():
            host.ip([f"address {verb} 100::2/128 dev lo" for verb in ("add", "delete")])

    def _flush_pins(self):
        for host in self.network.nodes.values():
            listing = json.loads(host.run("nft", "--json", "--terse", "list", "sets").stdout)
            sets = [each["set"] for each in listing["nftables"] if "set" in each]
            pins = [each for each in sets if each["name"].startswith("pins.")]
            flushes = ["flush set {family} {table} {name}\n".format(**each) for each in pins]
            host.run("nft", "-f", "-", stdin="".join(flushes))

    def _clear_recent_lists(self):
        for host in self.network.nodes.values():
            with host.entered():
                for clients in Path("/proc/thread-self/net/xt_recent").glob("*"):
                    clients.write_text("/")


def assert_agreement(world, comparisons):
    wrong = [str(each) for each in comparisons if not each.agrees]
    assert not wrong, "\n".join([" ".join(world.flags), *wrong])


@pytest.mark.parametrize(("mode", "seed"), list(cases(200, nftables=8, iptables=6, ipvs=0)))
def test_our_rules_do_as_predicted(mode, seed, record_property):
    world = RandomCluster(seed, mode, annotated=seed % 2 == 1)
    with closing(RealNodes(world.cluster, world.settings)) as nodes:
        comparisons = nodes.compare_with(world)
        assert_agreement(world, comparisons)
        # The simulator starts afresh, so a change that a backend applies wrongly shows up too.
        world.change()
        nodes.update(world.cluster)
        if mode == "ipvs":
            nodes.flush_cached_routes()
        comparisons += nodes.compare_with(world)
        assert_agreement(world, comparisons)
    record_property("probes", len(comparisons))
    record_property("connections", sum(each.tries for each in comparisons))


@pytest.mark.parametrize(("mode", "seed"), list(cases(50, nftables=2, iptables=2, ipvs=0)))
def test_upstream_does_the_same(make_lab, mode, seed, record_property):
    world = RandomCluster(seed, mode, conflicts=False)
    lab = make_lab(world.cluster)
    lab.start_proxies("upstream", mode, [*world.flags, TELL_ZONE])
    confirm_zones(lab)
    simulation = Simulation(world.cluster, world.settings)
    probes = world.probes(2 * PROBES_EACH_TIME)
    amend = partial(as_upstream, UpstreamDifferences(world.cluster, world.settings))
    comparisons = compare(lab.network, simulation, probes, amend=amend)
    assert_agreement(world, comparisons)
    record_property("probes", len(comparisons))


def as_upstream(differences, probe, predicted):
    endings = differences.endings(probe)
    if endings is None:
        return predicted
    # The oracle leaves open which of its addresses a node reaches itself from.
    sources = {each.destination: each.source for each in predicted}
    shares = Counter()
    for (verdict, destination, source, _), share in endings.items():
        shares[Ending(verdict, destination, source or sources.get(destination))] += share
    return shares


@pytest.mark.slow
@pytest.mark.full_kernel
def test_a_node_whose_address_ipvs_took_is_cut_off_unless_arp_has_already_answered():
    web = service("web", "10.96.0.10", externalIPs=["192.168.0.1"])
    cluster = cluster_with(web, endpoint_slice("web", [endpoint("10.244.2.11", "node-2")]))
    settings = Settings(mode="ipvs", ipvs=IpvsSettings(strict_arp=True))
    request = probe("default/pod-1-1", "10.96.0.10", 80)
    with closing(RealNodes(cluster, settings)) as nodes:
        assert send_all(nodes.network, [request])[0].verdict == "delivered"
        for host in nodes.network.nodes.values():
            host.ip(["neighbour flush dev eth0 nud all"])
        assert send_all(nodes.network, [request])[0].verdict == "dropped"


@pytest.mark.slow
@pytest.mark.full_kernel
def test_ipvs_disagrees_until_routes_are_flushed_once_a_service_takes_an_ipv6_endpoints_address():
    world = RandomCluster(56, "ipvs")
    with closing(RealNodes(world.cluster, world.settings)) as nodes:
        assert_agreement(world, nodes.compare_with(world))
        world.change()
        nodes.update(world.cluster)
        simulation, probes = (
            Simulation(world.cluster, world.settings),
            world.probes(PROBES_EACH_TIME),
        )
        assert not all(each.agrees for each in compare(nodes.network, simulation, probes, None))
        nodes.flush_cached_routes()
        assert_agreement(world, compare(nodes.network, simulation, probes, None))


def test_a_kernel_with_other_rules_is_found_out():
    world = RandomCluster(0)
    other = replace(world.settings, masquerade_all=not world.settings.masquerade_all)
    with closing(RealNodes(world.cluster, other)) as nodes:
        assert not all(each.agrees for each in nodes.compare_with(world))
