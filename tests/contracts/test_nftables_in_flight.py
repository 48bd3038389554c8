"""Packets that are in the rules while a Service changes, on the real kernel."""

import re
import statistics
import subprocess
import sys

import pytest

from proxy.backends.nftables import MODE
from proxy.backends.nftables.pools import LARGEST_MOVED
from proxy.backends.nftables.rosters import LARGEST_ON_ROSTER
from proxy.net import Family
from proxy.settings import Settings
from tests.support.planning import changes, endpoints, planner, service

pytestmark = pytest.mark.root

CHANGES = 600
FLOODS = 7
DNS = [{"name": "", "protocol": "UDP", "port": 53}]
NETWORK = """
link add near type veth peer far
link set near up
address add 192.168.7.1/24 dev near
route add default dev near
route add local 192.168.8.0/22 dev near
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
clients, sent = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(1000)], 0
for n, client in enumerate(clients):
    client.bind((f"192.168.{8 + n // 250}.{1 + n % 250}", 0))
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for sent, client in enumerate(clients, sent + 1):
        with contextlib.suppress(OSError):
            client.sendto(b"", ("10.96.0.10", 53))
print(sent)
"""


def run(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def dns(size=1, first=1, affinity="None"):
    return changes(
        service("dns", "10.96.0.10", ports=DNS, sessionAffinity=affinity),
        endpoints("dns", *[f"10.244.2.{first + n}" for n in range(size)], ports=DNS),
    )


STICKY = "ClientIP"
CASES = {
    "scaling": (dns(1), dns(2)),
    "leaving the rosters": (dns(LARGEST_ON_ROSTER), dns(LARGEST_ON_ROSTER + 1)),
    "scaling with affinity": (dns(1, affinity=STICKY), dns(2, affinity=STICKY)),
    "scaling a large pool": (dns(LARGEST_MOVED + 1), dns(LARGEST_MOVED + 2)),
    "turning affinity on and off": (dns(), dns(affinity=STICKY)),
    "replacing with affinity": (dns(affinity=STICKY), dns(first=2, affinity=STICKY)),
}


def packets_lost_during(work):
    run("nft", "-f", "-", text="add table ip sink; delete table ip sink" + SINK)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as flood:
        flood.stdout.readline()
        work()
        sent = int(flood.communicate()[0])
    assert sent > 0
    return sent - int(re.search(r"packets (\d+)", run("nft", "list", "table", "ip", "sink"))[1])


@pytest.mark.parametrize(("one", "other"), CASES.values(), ids=CASES)
def test_first_packets_survive_a_change(linux, one, other):
    run("ip", "-batch", "-", text=NETWORK)
    cluster = planner()
    cluster.update(one)
    plan, backend = cluster.plans[Family.IPV4], MODE.create(linux, Family.IPV4, Settings())
    backend.reconcile(plan)

    def change_to_and_fro():
        for each in [other, one] * (CHANGES // 2):
            backend.apply(plan, cluster.update(each).changed[Family.IPV4])

    # The median, since a busy machine may stall a packet inside the rules.
    losses = [packets_lost_during(change_to_and_fro) for _ in range(FLOODS)]
    assert statistics.median(losses) == 0, losses
