"""On real pod networks, healthy and broken, the walk of the nodes' dumps ends as sockets do."""

import re
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.parity import Ending, compare
from e2e.lab.pod_networks import PLUGINS, VXLAN, PluginNetwork
from proxy.net import format_address, format_host_port
from proxy.settings import Settings
from simulator.dumps.collect import collect
from simulator.dumps.reader import parse_dump
from simulator.dumps.simulation import simulate_dumps
from simulator.dumps.sketch import Sketch
from simulator.verify.verifier import Verifier
from simulator.views.explain import explain
from tests.support.dumps import endings, fixture
from tests.support.simulations import cluster_with

pytestmark = [
    pytest.mark.skipif(not PLUGINS.exists(), reason="needs Debian's containernetworking-plugins"),
    pytest.mark.skipif(not Path("/proc/sys/net/bridge").exists(), reason="needs br_netfilter"),
]

NEAR, FAR = "10.244.1.12", "10.244.2.11"
OBJECTS = [
    service("near", "10.96.0.20", "fd00:10:96::20", node_port=30080),
    endpoint_slice("near", [endpoint(NEAR, "node-1")]),
    endpoint_slice("near", [endpoint("fd00:10:244:1::12", "node-1")], family="IPv6"),
    service("far", "10.96.0.21", "fd00:10:96::21", node_port=30081),
    endpoint_slice("far", [endpoint(FAR, "node-2")]),
    endpoint_slice("far", [endpoint("fd00:10:244:2::11", "node-2")], family="IPv6"),
    service("local", "10.96.0.22", node_port=30082, externalTrafficPolicy="Local"),
    endpoint_slice("local", [endpoint(NEAR, "node-1")]),
    service("host", "10.96.0.23"),
    endpoint_slice("host", [endpoint("192.168.0.2", "node-2")], port=4000),
]
INSIDERS = ("default/pod-1-1", "default/pod-1-2", "default/pod-2-2", "node-1")
TARGETS = [
    *((f"10.96.0.{number}", 80) for number in (20, 21, 23)),
    *((f"fd00:10:96::{number}", 80) for number in (20, 21)),
    *((address, 8080) for address in (NEAR, FAR)),
]
NODE_PORTS = [("192.168.0.1", port) for port in (30080, 30081, 30082, 4001)]
PROBES = [
    *(probe(sender, *target) for sender in INSIDERS for target in TARGETS + NODE_PORTS),
    *(probe("203.0.113.9", *target, via="node-1") for target in NODE_PORTS),
]

FLANNEL = fixture("like-flannel.txt")
MASQUERADING = FLANNEL[FLANNEL.index("*nat") :]
# With its defaults, and port 22 open.
UFW = re.sub("-A ufw-user-input.*\n", "", FLANNEL[: FLANNEL.index("*nat")])
PORTS = "bridge link | sed -E 's/^[0-9]+: ([^@:]+).*/\\1/' | xargs -I@ bridge link set dev @"
RP_FILTER = "/proc/sys/net/ipv4/conf/all/rp_filter"
FAR_RANGE = "10.244.2.0/24"


class Fault(NamedTuple):
    # The networks that have the part that it breaks, as a pattern for "PLUGIN-UNDERLAY".
    networks: str
    node: str
    # Shell commands. `$ROUTE` is the node's route to node-2's pods.
    make: str
    mend: str
    # What the reason must say. Empty if nothing is to break.
    words: str
    is_in_ci: bool = False


def rule(text, *where, **rest):
    make, mend = (f"iptables-legacy {text.replace('@', verb)}" for verb in ("-I", "-D"))
    return Fault(*where[:2], make, mend, *where[2:], **rest)


def setting(name, broken, usual, *where, **rest):
    make, mend = (f"echo {value} > /proc/sys/net/{name}" for value in (broken, usual))
    return Fault(*where[:2], make, mend, *where[2:], **rest)


FAULTS = {
    "the VXLAN port blocked on the peer": rule(
        "@ INPUT -p udp --dport 8472 -j DROP", "vxlan", "node-2", "UDP port 8472", is_in_ci=True
    ),
    "the VXLAN port rejected on the way out": rule(
        "@ OUTPUT -p udp --dport 8472 -j REJECT", "vxlan", "node-1", "in chain OUTPUT"
    ),
    "IPIP blocked on the peer": rule("@ INPUT -p 4 -j DROP", "ipip", "node-2", "IP protocol 4"),
    "ufw on the peer": Fault(
        "",
        "node-2",
        f"iptables-legacy-restore <<'END'\n{UFW}END",
        "printf '*filter\\n:INPUT ACCEPT\\n:FORWARD ACCEPT\\nCOMMIT\\n' | iptables-legacy-restore",
        "policy of chain INPUT drops it on node-2",
        is_in_ci=True,
    ),
    "the route to the peer's pods gone": Fault(
        "",
        "node-1",
        f"ip route delete {FAR_RANGE}",
        "ip route add $ROUTE",
        f"node-1 has no route to {FAR}",
        is_in_ci=True,
    ),
    "hairpin mode off": Fault(
        "bridge",
        "node-1",
        f"{PORTS} hairpin off",
        f"{PORTS} hairpin on",
        "hairpin mode is off",
        True,
    ),
    "a promiscuous bridge in its place": Fault(
        "bridge",
        "node-1",
        f"{PORTS} hairpin off; ip link set cni0 promisc on",
        f"{PORTS} hairpin on; ip link set cni0 promisc off",
        "hairpin mode is off",
    ),
    "bridged packets unseen": setting(
        "bridge/bridge-nf-call-iptables", 0, 1, "bridge", "node-1", "iptables is 0", is_in_ci=True
    ),
    "that setting without a bridge": setting(
        "bridge/bridge-nf-call-iptables", 0, 1, "ptp", "node-1", ""
    ),
    "no forwarding": setting("ipv4/ip_forward", 0, 1, "", "node-1", "ip_forward is 0"),
    "none from the uplink": setting("ipv4/conf/eth0/forwarding", 0, 1, "", "node-1", "eth0.forw"),
    "strict rp_filter, where pods reach nodes unmasqueraded": Fault(
        "vxlan|ipip",
        "node-2",
        f"echo 1 > {RP_FILTER}; iptables-nft -t nat -I FLANNEL-POSTRTG -j RETURN",
        f"echo 0 > {RP_FILTER}; iptables-nft -t nat -D FLANNEL-POSTRTG 1",
        "rp_filter on node-2",
    ),
    "the peer's end of the tunnel forgotten": Fault(
        "vxlan",
        "node-1",
        f"bridge fdb delete 02:00:c0:a8:00:02 dev {VXLAN} dst 192.168.0.2",
        f"bridge fdb add 02:00:c0:a8:00:02 dev {VXLAN} dst 192.168.0.2",
        "no `bridge fdb` entry",
    ),
    "a table that swallows the peer's pods": Fault(
        "",
        "node-1",
        f"ip route add blackhole {FAR_RANGE} table 7; ip rule add from 10.244.1.0/24 lookup 7",
        "ip route flush table 7; ip rule delete lookup 7",
        "node-1 has no route",
    ),
    "only bridged packets dropped": rule(
        "@ FORWARD -m physdev --physdev-is-bridged -j DROP", "bridge", "node-1", "physdev"
    ),
    "what comes in by a bridge dropped": rule(
        "@ FORWARD -m physdev --physdev-in veth+ ! --physdev-is-out -j DROP",
        *("bridge", "node-1", "physdev"),
    ),
    "physdev without a bridge": rule(
        "@ FORWARD -m physdev --physdev-is-in -j DROP", "ptp", "node-1", ""
    ),
}


@contextmanager
def broken(network, fault):
    node = network.nodes[fault.node]
    route = node.run("ip", "route", "show", FAR_RANGE).stdout
    node.run("sh", "-ec", fault.make)
    try:
        for host in network.nodes.values():
            host.run("conntrack", "--flush")
        yield
    finally:
        node.run("env", f"ROUTE={route}", "sh", "-ec", fault.mend)


class Look:
    """The nodes' dumps, as they are now."""

    def __init__(self, lab, mode):
        self.lab = lab
        self.settings = Settings(mode=mode, cluster_cidrs=lab.cluster.pod_cidrs)
        self.texts = {}
        for name, host in lab.nodes.items():
            with host.entered():
                self.texts[name] = collect(name, warn=pytest.fail)
        self.simulation = simulate_dumps(lab.cluster, self.settings, self.dumps())
        self.outcomes = {each: self.simulation.trace(each) for each in PROBES}

    def dumps(self):
        return {name: parse_dump({name: text}) for name, text in self.texts.items()}

    def disagreements(self):
        comparisons = compare(self.lab.network, self.simulation, PROBES)
        # A socket hears nothing from a blackhole, or of what is lost after NAT for lack of a route.
        silent = {Ending("unreachable", None, None)}, {Ending("dropped", None, None)}
        differing = (each for each in comparisons if not each.agrees)
        return [str(each) for each in differing if (set(each.predicted), each.seen) != silent]

    def reasons(self):
        pairs = ((sent, each) for sent, outcomes in self.outcomes.items() for each in outcomes)
        return {explain(self.simulation, *pair) for pair in pairs}

    def failures(self):
        verifier = Verifier(self.lab.cluster, self.settings, dumps=self.dumps())
        return [str(failure) for _, failure in verifier.check() if failure]

    def without_objects(self, sent):
        sketch = Sketch(list(self.dumps().values()), self.settings)
        # In IPVS mode a node sends from the Service's address, which names no one node.
        address = format_address(self.simulation.header(sent).source)
        source = f"node/{sent.sender.node}" if sent.sender.node else address
        sent = sketch.probe(source, format_host_port(sent.address, sent.port), sent.sender.via)
        sketch.meet_endpoints(sent)
        return sketch.simulation.trace(sent)


def cases():
    for plugin in ("bridge", "ptp"):
        for underlay in ("routes", "vxlan", "ipip"):
            for program, mode in (("ours", "nftables"), ("upstream", "iptables"), ("ours", "ipvs")):
                marks = [pytest.mark.full_kernel] if underlay == "ipip" or mode == "ipvs" else []
                yield pytest.param(
                    plugin, underlay, program, mode, False, marks=[*marks, pytest.mark.slow]
                )
    yield pytest.param("bridge", "vxlan", "ours", "nftables", True, id="the-usual-outages")


@pytest.mark.parametrize(("plugin", "underlay", "program", "mode", "is_ci"), list(cases()))
def test_the_walk_ends_as_sockets_do(make_lab, plugin, underlay, program, mode, is_ci):
    cluster = cluster_with(*OBJECTS)
    lab = make_lab(cluster, PluginNetwork(cluster, plugin, underlay))
    for number, host in enumerate(lab.nodes.values(), start=1):
        rules = MASQUERADING.replace("10.244.1.", f"10.244.{number}.")
        host.run("iptables-nft-restore", "--noflush", stdin=rules)
    lab.start_proxies(program, mode)

    healthy = Look(lab, mode)
    assert not healthy.disagreements()
    assert not healthy.failures()
    assert not [
        each.caveats for found in healthy.outcomes.values() for each in found if each.caveats
    ]
    for sent in PROBES[:: 9 if is_ci else 2]:
        assert endings(healthy.without_objects(sent)) == endings(healthy.outcomes[sent]), sent

    wrong = {}
    for name, fault in FAULTS.items():
        if re.search(fault.networks, f"{plugin}-{underlay}") and (fault.is_in_ci or not is_ci):
            with broken(lab.network, fault):
                look = Look(lab, mode)
                wrong[name] = look.disagreements()
            if not any(fault.words in reason for reason in look.reasons()):
                wrong[name].append(f"no reason says {fault.words!r}: {look.reasons()}")
            if bool(failures := look.failures()) != bool(fault.words):
                wrong[name].append(f"verify gives {failures}")
    assert not any(wrong.values()), "\n".join(f"{n}: {e}" for n, all in wrong.items() for e in all)
