"""`doctor` on a node that is only text: upstream's real rules, and whatever a test adds."""

import re

from e2e.lab.objects import endpoint, endpoint_slice, service
from fakes.kernel import FakeKernel
from proxy.config.command_line import parse_command_line
from proxy.config.rule_flags import settings_from_flags
from proxy.net import format_address
from simulator.check.suppression import Suppression
from simulator.doctor.examination import Orders, examine
from simulator.doctor.machine import Reading
from simulator.doctor.objects import Objects
from simulator.doctor.running_proxy import OURS, RunningProxy
from simulator.dumps.reader import CLOSING, OPENING, parse_dump
from simulator.running.simulation import Simulation
from simulator.walk.engines import engines_of
from tests.support.dumps import OBJECTS, fixture
from tests.support.simulations import cluster_with

KINDS = "Service", "EndpointSlice", "Node"


def in_lab(document):
    return {**document, "metadata": {**document["metadata"], "namespace": "lab"}}


# The lab's own, which the fixtures hold too.
_OTHERS = [
    service("kubernetes", "10.96.0.1", port=443),
    in_lab(service("marker", "10.111.255.254", "fd00:10:96::fffe", port=20000)),
    in_lab(endpoint_slice("marker", [endpoint("198.19.255.2")], port=20000)),
    in_lab(endpoint_slice("marker", [endpoint("2001:2::2")], port=20000, family="IPv6")),
]


class Api(Objects):
    def __init__(self, name, *documents):
        super().__init__(None, name)
        self.nodes = cluster_with().nodes
        self.deliver("Node", self.nodes)
        self.apply(*documents)

    def apply(self, *documents):
        cluster = cluster_with(*documents)
        self.deliver("Service", cluster.services)
        self.deliver("EndpointSlice", cluster.slices)
        for kind in KINDS:
            self.note_contact(kind, "")

    def other_node(self, name):
        return self.nodes.get(name)


class Node:
    """It stands in for doctor's Machine."""

    def __init__(self, mode):
        self.api, self.kernel, self.seconds = Api("node-1", *OBJECTS, *_OTHERS), FakeKernel(), 0.0
        self.text = fixture(f"upstream-{mode}.txt")
        self.problems = []
        # What happens while each look in turn reads the node.
        self.meanwhile = []
        flags = parse_command_line([f"--proxy-mode={mode}", "--cluster-cidr=10.244.0.0/16"])
        self.proxy = RunningProxy(has_answered=True, implementation="upstream", flags=flags)

    def run_ours(self, cluster, flags):
        """Replace the objects, the network and the rules by those of a simulated node."""
        simulation = Simulation(cluster, settings_from_flags(flags))
        host = simulation.host(name := next(iter(cluster.nodes)))
        self.api = Api(name)
        self.api.nodes = cluster.nodes
        for kind, objects in zip(
            KINDS, (cluster.services, cluster.slices, cluster.nodes), strict=True
        ):
            self.api.deliver(kind, objects)
        engines = engines_of(host.kernel).values()
        lines = [each.text for engine in engines for each in engine.listings(host.kernel)]
        for each in host.kernel.links.addresses():
            kind, length = ("inet", 32) if len(each.address) == 4 else ("inet6", 128)
            lines.append(f"2: {each.interface} {kind} {format_address(each.address)}/{length}")
        lines += ["0.0.0.0/0 via 169.254.0.1 dev eth0", "::/0 via fe80::1 dev eth0"]
        lines += [
            f"{cidr} dev {simulation.network.pod_interface}"
            for cidr in cluster.nodes[name].spec.pod_cidrs
        ]
        self.text = "\n".join([OPENING + name, *lines, CLOSING, ""])
        self.proxy = RunningProxy(
            has_answered=True, implementation=OURS, flags=parse_command_line(flags)
        )

    def add(self, text):
        self.edit("# end of kube", f"{text}\n# end of kube")

    def edit(self, old, new):
        assert old in self.text
        self.text = self.text.replace(old, new)

    def add_rules(self, table, *lines):
        """At the start of an IPv4 table of iptables."""
        start = re.search(rf"(?m)^\*{table}\n(:.*\n)+", self.text).end()
        self.text = "".join(
            [self.text[:start], *(f"{each}\n" for each in lines), self.text[start:]]
        )

    def drop_forwarded(self):
        self.text = re.sub(r"(\*filter\n:INPUT.*\n:FORWARD) ACCEPT", r"\1 DROP", self.text, count=1)

    def read(self, name, proxy):
        if self.meanwhile:
            self.meanwhile.pop(0)()
        return Reading(parse_dump({"this node": self.text}, name), self.problems)

    def ask_proxy(self, addresses):
        return self.proxy

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += max(seconds, 0)

    def examine(self, **orders):
        return examine(self.api, self, Orders(**orders))

    def findings(self, **orders):
        """Each message, by severity and code."""
        found = self.examine(**orders).report(Suppression()).findings
        by_kind = {f"{each.severity} {each.code}": each.message for each in found}
        assert len(by_kind) == len(found), found
        return by_kind

    def the_finding(self, kind, **orders):
        found = self.findings(**orders)
        assert list(found) == [kind], found
        return found[kind]
