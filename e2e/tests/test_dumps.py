"""A real node's dump, walked by the simulator, gives the endings that real sockets meet."""

import json
import sys
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest
from msgspec.structs import replace

from e2e.lab.bed import LabBed
from e2e.lab.network import Network
from e2e.lab.objects import probe, small_cluster
from e2e.lab.parity import compare
from e2e.lab.probing import send_all
from e2e.newer_nft import newer_nft
from proxy.net import Transport, parse_address
from proxy.settings import Settings
from simulator.dumps.collect import collect
from simulator.dumps.collect_nftables import MOST_CHAINS_LISTED_TWICE
from simulator.dumps.reader import parse_dump
from simulator.dumps.simulation import simulate_dumps
from simulator.scenarios.format import MODES
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.scenarios.script import Check, RestartProxies, Update
from tests.support import foreign_rules
from tests.support.dumps import OBJECTS, endings, fixture, on_node_1
from tests.support.simulations import cluster_with
from tests.support.upstream_bed import BEYOND_UPSTREAM

IN_CI = {"load-balancers-nftables", "load-balancers-iptables"}
FLUSH = "flush set {family} {table} {name}\n"


def collected(name, host):
    with host.entered():
        return collect(name, warn=pytest.fail)


def forget_clients(network):
    for host in network.nodes.values():
        sets = json.loads(host.run("nft", "--json", "list", "sets").stdout)["nftables"]
        pins = [each["set"] for each in sets if each.get("set", {}).get("timeout")]
        host.run("nft", "-f", "-", stdin="".join(map(FLUSH.format_map, pins)))
        with host.entered():
            for clients in Path("/proc/thread-self/net/xt_recent").glob("*"):
                clients.write_text("/")


def compare_with_dumps(network, cluster, probes, can_forget=False):
    if can_forget:
        forget_clients(network)
    texts = {name: collected(name, host) for name, host in network.nodes.items()}
    dumps = {name: parse_dump({name: text}) for name, text in texts.items()}
    simulation = simulate_dumps(cluster, Settings(), dumps)
    forget = (lambda: forget_clients(network)) if can_forget else None
    comparisons = compare(network, simulation, probes, forget)
    wrong = [str(each) for each in comparisons if not each.agrees]
    assert comparisons
    assert not wrong, "\n".join(wrong)
    return comparisons


def scenario_cases():
    for path in (each for each in builtin_scenarios() if each.stem not in BEYOND_UPSTREAM):
        scenario = load_scenario(path)
        uses_sctp = any(probe.protocol is Transport.SCTP for probe in scenario.probes())
        for mode in filter(MODES.__contains__, scenario.modes):
            name = f"{path.stem}-{mode}"
            marks = [pytest.mark.full_kernel] if mode == "ipvs" or uses_sctp else []
            marks += [] if name in IN_CI else [pytest.mark.slow]
            yield pytest.param(scenario, mode, marks=marks, id=name)


def stages(scenario, mode):
    """Each state of the objects and the proxies: what leads to it, and the probes sent in it."""
    changes, probes = [], {}
    for action in scenario.actions:
        if isinstance(action, Check) and mode in action.expectations:
            # A dump holds no flows, so every connection is a new one.
            probes[replace(action.probe, sender=replace(action.probe.sender, port=None))] = None
        elif isinstance(action, Update) or (
            isinstance(action, RestartProxies) and mode in action.modes
        ):
            if probes:
                yield changes, list(probes)
                changes, probes = [], {}
            changes.append(action)
    if probes:
        yield changes, list(probes)


@pytest.mark.parametrize(("scenario", "mode"), list(scenario_cases()))
def test_upstreams_rules_do_as_their_dump_says(make_lab, scenario, mode, record_property):
    lab, options, comparisons = make_lab(scenario.cluster), scenario.options, []
    with closing(LabBed(lab, "upstream", mode, options)) as bed:
        for changes, probes in stages(scenario, mode):
            for change in changes:
                if isinstance(change, Update):
                    bed.update(change.cluster)
                else:
                    bed.restart_proxies(options := change.options or options)
            # Nothing makes IPVS forget a client.
            comparisons += compare_with_dumps(lab.network, lab.cluster, probes, mode != "ipvs")
    record_property("probes", len(comparisons))
    record_property("connections", sum(each.tries for each in comparisons))


@pytest.fixture
def network():
    with closing(Network(small_cluster())) as network:
        for address in ("10.244.1.11", foreign_rules.NEAR, foreign_rules.FAR, foreign_rules.FAR6):
            network.serve(parse_address(address), 8080)
        yield network


def assert_endings(network, cases, listings):
    expected = foreign_rules.expectations(cases)
    for each, (_, endpoint, _) in expected.values():
        if endpoint and endpoint.endswith(f":{each.port}"):
            network.serve(parse_address(endpoint.partition(":")[0]), each.port, each.protocol)
    wanted = {name: [ending] for name, (_, ending) in expected.items()}
    real = send_all(network, [each for each, _ in expected.values()])
    assert {name: endings([each]) for name, each in zip(expected, real, strict=True)} == wanted
    for command in listings:
        simulation = on_node_1(network.nodes["node-1"].run(*command).stdout)
        walked = {name: endings(simulation.trace(each)) for name, (each, _) in expected.items()}
        assert walked == wanted, command


def test_nft_statements_mean_what_they_do_in_the_kernel(network):
    network.nodes["node-1"].run("nft", "-f", "-", stdin=foreign_rules.nft_ruleset())
    forms = ([], ["--json"], ["--handle", "--numeric"], ["--stateless"])
    programs = filter(None, ["nft", newer_nft()])
    listings = [[nft, *form, "list", "ruleset"] for nft in programs for form in forms]
    assert_endings(network, foreign_rules.NFT, listings)


@pytest.mark.parametrize("program", ["iptables-nft", "iptables-legacy"])
def test_iptables_extensions_mean_what_they_do_in_the_kernel(network, program):
    node = network.nodes["node-1"]
    node.run("ipset", "restore", stdin=foreign_rules.IPSETS)
    node.run(f"{program}-restore", stdin=foreign_rules.iptables_ruleset())
    # No prompt names the tables.
    each_table = f"ipset list; for table in raw nat filter; do {program} -t $table {{}}; done"
    scripts = [f"ipset save; {program}-save --counters"]
    scripts += map(each_table.format, ("-S", "-nvL", "-vL --line-numbers -n -x"))
    assert_endings(network, foreign_rules.IPTABLES, [["sh", "-c", each] for each in scripts])


# What sets each up on a node: a command, and the fixture that it reads.
NEIGHBOURS = {
    "docker": [("iptables-nft-restore --noflush", "cni-plugins.txt")],
    "firewalld": [("nft -f -", "firewalld.nft")],
    "flannel": [("iptables-nft-restore --noflush", "like-flannel.txt")],
    "calico": [
        ("ip link set cni0 name cali0123456789a", None),
        ("ipset restore", "like-calico.ipset"),
        ("iptables-nft-restore --noflush", "like-calico.txt"),
    ],
}


def neighbour_cases():
    for name, mode in product(NEIGHBOURS, ["nftables", "iptables"]):
        marks = [] if (name, mode) == ("calico", "iptables") else [pytest.mark.slow]
        yield pytest.param(name, mode, marks=marks)


@pytest.mark.parametrize(("neighbour", "mode"), list(neighbour_cases()))
def test_other_programs_rules_are_walked_beside_upstreams(
    make_lab, neighbour, mode, record_property
):
    lab = make_lab(cluster := cluster_with(*OBJECTS))
    node = lab.nodes["node-1"]
    if neighbour == "docker":
        # It starts before the proxy, as the simulator assumes of legacy tables.
        node.run("iptables-legacy-restore", stdin=fixture("like-docker.txt"))
    lab.start_proxies("upstream", mode)
    for command, file in NEIGHBOURS[neighbour]:
        # The lab takes only "port unreachable" for a rejection.
        rules = fixture(file).replace("admin-prohibited", "port-unreachable") if file else ""
        node.run(*command.split(), stdin=rules)
    for port in (8080, 8081):
        lab.network.serve(parse_address("10.244.1.11"), port)
    targets = [("192.168.0.1", port) for port in (8081, 8888, 30080, 30081, 4000)]
    targets += [
        ("10.96.0.20", 80),
        ("10.96.0.22", 80),
        ("198.51.100.1", 80),
        ("10.244.1.11", 8080),
        ("10.244.2.11", 8080),
    ]
    senders = ["default/pod-1-1", "default/pod-1-2", "default/pod-2-2", "node-1"]
    senders += ["203.0.113.9", "203.0.113.70"]
    probes = [probe(sender, *target, via="node-1") for sender in senders for target in targets]
    comparisons = compare_with_dumps(lab.network, cluster, probes)
    record_property("probes", len(comparisons))
    verdicts = {ending.verdict for each in comparisons for ending in each.seen}
    assert verdicts >= {"delivered", "rejected", "dropped"}


def test_collect_changes_nothing_and_needs_no_objects(network, tmp_path):
    node, file = network.nodes["node-1"], tmp_path / "node.dump"
    node.run("iptables-nft-restore", stdin=fixture("cni-plugins.txt"))
    node.ip(["route add blackhole 10.99.0.0/16", "rule add from 10.98.0.0/16 table 7"])
    node.ip(["route add 10.97.0.0/16 nexthop via 192.168.0.2 dev eth0 nexthop via 10.244.1.11"])

    def state():
        tables = node.run("cat", "/proc/net/ip_tables_names", check=False).stdout
        return node.run("nft", "--handle", "--stateless", "list", "ruleset").stdout, tables

    before, simulator = state(), [sys.executable, "-m", "simulator.cli"]
    node.run(*simulator, "collect", "--node", "node-1", file)
    assert state() == before
    traced = node.run(
        *simulator, "trace", "--dump", file, "--from=203.0.113.9", "--to=192.168.0.1:8081"
    )
    assert "100%  delivered to pod 10.244.1.11 on node-1" in traced.stdout
    assert "ip address" not in traced.stderr

    listings = [("address",), ("route",), ("-6", "route")]
    pasted = "".join(node.run("ip", *words).stdout for words in listings)
    by_ip = parse_dump({"file": fixture("cni-plugins.txt") + pasted})
    by_collect = parse_dump({"file": file.read_text()})
    assert set(by_collect.addresses) == set(by_ip.addresses)
    assert set(by_collect.routes) == set(by_ip.routes)


def test_collect_lists_a_large_table_of_iptables_once_and_keeps_its_place(network):
    node = network.nodes["node-1"]
    chains = "".join(f":C{number} -\n" for number in range(MOST_CHAINS_LISTED_TWICE))
    node.run("nft", "table inet before { chain c { tcp dport 1 drop; }; }")
    node.run("iptables-nft-restore", stdin=f"*nat\n{chains}-A OUTPUT -j C7\nCOMMIT\n")
    node.run("nft", "table ip after { chain c { tcp dport 2 drop; }; }")
    text = collected("node-1", node)
    assert "chain C7" not in text
    whole = "".join(
        node.run(*each.split()).stdout for each in ("nft list ruleset", "iptables-nft-save")
    )
    short, long = parse_dump({"file": text}), parse_dump({"file": whole})
    assert short.table_ranks == long.table_ranks
    assert short.kernel.nftables.tables == long.kernel.nftables.tables
    assert short.kernel.iptables.tables == long.kernel.iptables.tables

    # iptables-save doesn't show a base chain that nft has added.
    node.run("nft", "add chain ip nat native { type nat hook prerouting priority 0; }")
    assert "chain native" in collected("node-1", node)


def test_collect_without_the_right_says_so_and_saves_nothing(network, tmp_path):
    command = [
        "setpriv",
        "--bounding-set=-net_admin,-net_raw",
        sys.executable,
        "-m",
        "simulator.cli",
    ]
    done = network.nodes["node-1"].run(*command, "collect", tmp_path / "node.dump", check=False)
    assert done.returncode == 2
    assert "needs root" in done.stderr
    assert not list(tmp_path.iterdir())
