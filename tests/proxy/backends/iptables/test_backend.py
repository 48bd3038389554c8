from itertools import permutations
from random import Random

import pytest

from fakes.kernel import FakeKernel
from proxy.backends.iptables import MODE, names
from proxy.kernel.iptables.api import FILTER, NAT, SetChain
from proxy.kernel.iptables.rules import Destination, Source
from proxy.net import Family, format_address, parse_address
from proxy.settings import Settings
from simulator.running.node_proxy import NodeProxy, changes_between
from tests.support.iptables import contents, rule
from tests.support.planning import (
    changes,
    endpoints,
    every_feature,
    guarded_balancer,
    planner,
    service,
)
from tests.support.random_cluster import RandomCluster

V4 = Family.IPV4


class Node:
    def __init__(self, *objects, kernel=None, family=V4, **settings):
        self.kernel = kernel or FakeKernel()
        self.iptables = self.kernel.iptables
        self.planner = planner(*objects, capabilities=MODE.capabilities, **settings)
        self.plan = self.planner.plans[family]
        self.backend = MODE.create(self.kernel, family, Settings())
        self.backend.reconcile(self.plan)

    def lines_for(self, *objects):
        before = self.iptables.lines_written
        changed = self.planner.update(changes(*objects)).changed[self.plan.node.family]
        self.backend.apply(self.plan, changed)
        return self.iptables.lines_written - before


@pytest.fixture(scope="module", params=[40, 400, 4000])
def crowd(request):
    """A node whose ClusterIPs are scattered, as the API server's allocator leaves them."""
    base = int.from_bytes(parse_address("10.96.0.0"))
    ips = [(base + n).to_bytes(4) for n in Random(0).sample(range(2, 1 << 20), request.param)]
    objects = []
    for n, ip in enumerate(ips):
        pod = f"10.244.{n // 250}.{n % 250}"
        objects += [service(f"s{n}", format_address(ip)), endpoints(f"s{n}", pod)]
    return Node(*objects), ips


def rules_walked(chains, name, address):
    for count, each in enumerate(chains[name], start=1):
        [cidr] = [m.cidr for m in each.matches if isinstance(m, Destination)] or [None]
        if cidr and address in cidr:
            return count + (0 if cidr.size == 1 else rules_walked(chains, each.next_chain, address))
    raise AssertionError("no rule matches")


def test_ten_times_the_services_add_only_a_few_rules_to_a_connection(crowd):
    node, ips = crowd
    chains = node.iptables.read(V4, NAT).chains
    walks = [rules_walked(chains, "KUBE-SERVICES", ip) for ip in ips[:400]]
    assert sum(walks) / len(walks) < {40: 22, 400: 24, 4000: 30}[len(ips)]


def hairpin_walk(chains, source, destination, name="KUBE-SEP-HAIRPIN"):
    """The chains that a translated connection enters."""
    yield name
    ends = {Source: source, Destination: destination}
    for each in chains[name]:
        if each.next_chain and all(ends[type(match)] in match.cidr for match in each.matches):
            yield from hairpin_walk(chains, source, destination, each.next_chain)


def test_the_hairpin_tree_marks_every_pod_and_stops_a_stranger_at_its_root(crowd):
    node, ips = crowd
    chains = node.iptables.read(V4, NAT).chains
    stranger = parse_address("10.244.200.1")
    for n in range(len(ips)):
        pod = parse_address(f"10.244.{n // 250}.{n % 250}")
        assert list(hairpin_walk(chains, pod, pod))[-1] == "KUBE-MARK-MASQ"
        assert list(hairpin_walk(chains, stranger, pod)) == ["KUBE-SEP-HAIRPIN"]


@pytest.mark.parametrize(
    ("family", "cluster_ip", "pod"),
    [(V4, "10.96.0.1", "10.244.{}.{}"), (Family.IPV6, "fd00:10:96::1", "fd00:10:244:{}::{}")],
)
def test_a_connection_goes_down_the_hairpin_tree_only_while_its_ends_agree(family, cluster_ip, pod):
    pods = [pod.format(node, n) for node in (1, 2, 40) for n in range(1, 100)]
    node = Node(service("a", cluster_ip), endpoints("a", *pods, family=family.value), family=family)
    chains = node.iptables.read(family, NAT).chains
    walks = {ip: list(hairpin_walk(chains, ip, ip)) for ip in map(parse_address, pods)}
    assert all(walk.pop() == "KUBE-MARK-MASQ" for walk in walks.values())
    assert max(map(len, walks.values())) > 2

    for source, destination in permutations(list(walks)[::7], 2):
        shared = [name for name in walks[destination] if name in walks[source]]
        assert list(hairpin_walk(chains, source, destination)) == shared


def test_a_change_sends_few_lines_whatever_the_size(crowd):
    node, _ = crowd
    assert 0 < node.lines_for(endpoints("s7", "10.244.0.8")) < 45
    assert 0 < node.lines_for(service("new", "10.96.0.1"), endpoints("new", "10.244.0.9")) < 90


@pytest.mark.parametrize("seed", range(8))
def test_partial_syncs_end_where_a_fresh_start_does(seed):
    world, kernel = RandomCluster(seed, "iptables"), FakeKernel()
    proxy = NodeProxy("node-1", kernel, world.cluster, world.settings)
    for _ in range(4):
        before = world.cluster
        world.change()
        proxy.sync(world.cluster, changes_between(before, world.cluster))
        written = kernel.iptables.lines_written
        NodeProxy("node-1", kernel, world.cluster, world.settings)
        assert kernel.iptables.lines_written == written


def test_a_frontend_is_translated_or_refused_at_every_moment_of_a_change(monkeypatch):
    both = service("a", "10.96.0.1"), service("b", "10.96.0.2")
    node = Node(*both, endpoints("a", "10.244.1.1"))
    commit, moments = node.iptables.commit, []

    def commit_and_look(*arguments):
        commit(*arguments)
        chains = [node.iptables.read_chain(V4, table, "KUBE-SERVICES") for table in (NAT, FILTER)]
        handled = [each for rules in chains for each in rules if each.target != "ACCEPT"]
        moments.append({each.comment[:4] for each in handled} >= {"ns/a", "ns/b"})

    monkeypatch.setattr(node.iptables, "commit", commit_and_look)
    node.lines_for(endpoints("a"), endpoints("b", "10.244.1.1"))
    assert moments == [True] * 3


def test_reconciling_mends_a_failed_sync():
    node = Node()
    node.kernel.faults.fail_next()
    with pytest.raises(OSError, match="iptables-restore"):
        node.lines_for(*every_feature()[1:])
    assert node.backend.reconcile(node.plan)
    assert contents(node.iptables) == contents(Node(*every_feature()).iptables)


def test_an_endpoint_keeps_its_hairpin_rule_while_any_service_has_it():
    node = Node(*[service(f"s{n}", f"10.96.0.{n}") for n in (1, 2)])
    node.lines_for(endpoints("s1", "10.244.1.1"), endpoints("s2", "10.244.1.1"))
    node.lines_for(endpoints("s1"))
    hairpin = rule("-s 10.244.1.1 -d 10.244.1.1 -j KUBE-MARK-MASQ")
    assert node.iptables.read_chain(V4, NAT, "KUBE-SEP-HAIRPIN") == (hairpin,)
    node.lines_for(endpoints("s2"))
    assert node.iptables.read_chain(V4, NAT, "KUBE-SEP-HAIRPIN") == ()


def test_statistics_count_the_rules_that_are_there_and_that_were_last_written():
    node = Node(*every_feature())
    node.lines_for(endpoints("plain", "10.244.1.11", ports=[{"name": "tcp", "port": 8080}]))
    node.iptables.counters["localhost_nps_accepted_pkts"] = 7
    figures = node.backend.statistics()
    for table in (NAT, FILTER):
        found = contents(node.iptables).items()
        total = sum(len(rules) for (of, name), rules in found if of == table and "KUBE" in name)
        assert figures["sync_proxy_rules_iptables_total", table] == total
        assert 0 < figures["sync_proxy_rules_iptables_last", table] < total
    assert figures["iptables_localhost_nodeports_accepted_packets_total", ""] == 7


@pytest.mark.parametrize("is_liberal", [False, True])
def test_invalid_packets_are_dropped_unless_conntrack_is_liberal(is_liberal):
    kernel = FakeKernel()
    kernel.sysctls.write("net.netfilter.nf_conntrack_tcp_be_liberal", is_liberal)
    first = Node(kernel=kernel).iptables.read_chain(V4, FILTER, "KUBE-FORWARD")[0]
    assert ("INVALID" in repr(first)) != is_liberal


def test_a_kernel_without_nfacct_gets_rules_without_counters(monkeypatch):
    def refuse(name):
        raise OSError(22, name)

    kernel = FakeKernel()
    monkeypatch.setattr(kernel.iptables, "add_counter", refuse)
    figures = Node(*every_feature(), kernel=kernel).backend.statistics()
    assert not any("packets" in name for name, _ in figures)


@pytest.mark.parametrize("allowed", [False, True])
def test_route_localnet_comes_with_its_guard_or_not_at_all(allowed):
    node = Node(localhost_node_ports=allowed)
    assert bool(MODE.sysctls(node.kernel, node.plan, Settings())) == allowed
    assert bool(node.iptables.read_chain(V4, FILTER, "KUBE-FIREWALL")) == allowed


def test_a_flush_of_the_guard_alone_is_noticed_and_mended():
    node = Node()
    node.iptables.commit(V4, FILTER, [SetChain("KUBE-FIREWALL")])
    node.backend.tidy()
    assert any(node.backend.has_drifted() for _ in range(10))
    node.backend.reconcile(node.plan)
    assert node.iptables.read_chain(V4, FILTER, "KUBE-FIREWALL")


def test_chain_names_are_upstreams():
    assert names.digest("default/kubernetes:httpstcp") == "NPX46M4PTMTKRN6Y"


def test_a_name_that_no_api_server_would_take_stays_a_comment():
    node = Node(service('a"\n-F\0' + "é" * 300, "10.96.0.1"))
    comment = node.iptables.read_chain(V4, NAT, "KUBE-SERVICES")[0].comment
    assert comment == 'ns/a"?-F?'.ljust(255, "?")


def test_source_ranges_cost_the_same_whatever_the_ports_and_other_packets_meet_none():
    node, empty = Node(guarded_balancer(ports=20, ranges=1000)), Node()
    assert sum(map(len, contents(node.iptables).values())) < 2 * 1000 + 300
    assert len(node.iptables.read_chain(V4, FILTER, "KUBE-PROXY-FIREWALL")) < 50
    node.lines_for(guarded_balancer(ports=20, ranges=8))
    assert contents(node.iptables) == contents(Node(guarded_balancer(ports=20, ranges=8)).iptables)
    node.lines_for(guarded_balancer(ports=2, ranges=9))
    gone = node.planner.update(changes(deleted=[guarded_balancer(1, 1)])).changed[V4]
    node.backend.apply(node.plan, gone)
    assert contents(node.iptables) == contents(empty.iptables)
