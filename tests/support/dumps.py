"""Dumps for tests: those that real programs wrote, and simulations of `small_cluster` on them."""

import re
from pathlib import Path

from e2e.lab.objects import endpoint, endpoint_slice, service, small_cluster
from proxy.settings import Settings
from simulator.dumps.reader import parse_dump
from simulator.dumps.simulation import simulate_dumps

FIXTURES = Path(__file__).parents[1] / "simulator/dumps/fixtures"
NO_SOCKETS = "Netid State Recv-Q Send-Q Local Address:Port Peer Address:Port\n"
# What upstream was given when it wrote the fixtures.
OBJECTS = [
    service("web", "10.96.0.20", node_port=30080),
    endpoint_slice("web", [endpoint("10.244.1.12", "node-1"), endpoint("10.244.2.11", "node-2")]),
    service(
        "shop",
        "10.96.0.21",
        node_port=30081,
        ingress=["198.51.100.1"],
        externalTrafficPolicy="Local",
        healthCheckNodePort=30099,
        loadBalancerSourceRanges=["203.0.113.0/28"],
        sessionAffinity="ClientIP",
    ),
    endpoint_slice("shop", [endpoint("10.244.1.12", "node-1"), endpoint("10.244.2.12", "node-2")]),
    service("idle", "10.96.0.22"),
]


def fixture(name):
    return (FIXTURES / name).read_text()


def section(name, title):
    """One program's output, out of a fixture that `collect` wrote."""
    titles = r"# (?:nft list|ip6?tables\S*-save$|ipset save|ipvsadm-save|ip address|sysctl|end of)"
    parts = re.split(rf"^(?={titles})", fixture(name), flags=re.MULTILINE)
    return "".join(part.partition("\n")[2] for part in parts if re.match(f"# ({title})", part))


def plain_dumps():
    """Upstream's rules in each format, as the programs print them."""
    return {
        "nft": section("upstream-nftables.txt", "nft list"),
        "json": fixture("upstream-nftables.json"),
        "iptables": section("upstream-iptables.txt", "ip6?tables"),
        "ipvs": section("upstream-ipvs.txt", "ip6?tables|ipset|ipvsadm"),
    }


def on_node_1(*texts):
    """A simulation in which node-1 runs on these, and node-2 has no rules."""
    files = {f"file{number}": text for number, text in enumerate(texts, start=1)}
    dump = parse_dump({**files, "sockets": NO_SOCKETS})
    simulation = simulate_dumps(small_cluster(), Settings(), {"node-1": dump})
    simulation.install("node-2")
    return simulation


def endings(outcomes):
    return sorted((each.verdict.value, each.destination, each.source) for each in outcomes)


def line_of(text, words):
    """The number of the first line that has these words."""
    return text[: text.index(words)].count("\n") + 1
