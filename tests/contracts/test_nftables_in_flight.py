"""Packets that are in the rules while a Service is scaled, on the real kernel."""

import re
import subprocess
import sys

import pytest

from proxy.backends.nftables import MODE
from proxy.backends.nftables.pools import LARGEST_MOVED
from proxy.net import Family
from proxy.settings import Settings
from tests.support.planning import changes, endpoints, planner, service

pytestmark = pytest.mark.root

CHANGES = 600
DNS = [{"name": "", "protocol": "UDP", "port": 53}]
NETWORK = """
link add near type veth peer far
link set near up
address add 192.168.7.1/24 dev near
route add default dev near
"""
# A packet that is dropped here leaves no flow behind, so each one goes through the nat chains.
SINK = """
table ip sink {
    chain arrivals {
        type filter hook postrouting priority 50
        ip daddr 10.244.2.0/24 counter drop
    }
}
"""
# Says that it has begun, floods until its input ends, and says how many packets that was.
FLOOD = """
import contextlib, select, socket, sys
client, sent = socket.socket(type=socket.SOCK_DGRAM), 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for sent in range(sent + 1, sent + 101):
        with contextlib.suppress(OSError):
            client.sendto(b"", ("10.96.0.10", 53))
print(sent)
"""


def run(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def pods(count):
    return endpoints("dns", *[f"10.244.2.{n + 1}" for n in range(count)], ports=DNS)


@pytest.mark.parametrize(
    ("affinity", "size"), [("None", 1), ("ClientIP", 1), ("None", LARGEST_MOVED + 1)]
)
def test_scaling_loses_no_first_packet(linux, affinity, size):
    run("ip", "-batch", "-", text=NETWORK)
    run("nft", "-f", "-", text=SINK)
    cluster = planner(service("dns", "10.96.0.10", ports=DNS, sessionAffinity=affinity), pods(size))
    plan, backend = cluster.plans[Family.IPV4], MODE.create(linux, Family.IPV4, Settings())
    backend.reconcile(plan)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as flood:
        flood.stdout.readline()
        for each in [pods(size + 1), pods(size)] * (CHANGES // 2):
            backend.apply(plan, cluster.update(changes(each)).changed[Family.IPV4])
        sent = int(flood.communicate()[0])
    arrived = int(re.search(r"packets (\d+)", run("nft", "list", "table", "ip", "sink"))[1])
    assert arrived == sent > 0
