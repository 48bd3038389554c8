"""TCP clients that keep retrying from one port."""

import select
import time

import pytest
from msgspec.structs import replace

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import scaled, wait_until
from proxy.conntrack.handshakes import GRACE_SECONDS, abandon
from proxy.kernel.conntrack.linux import LinuxConntrack
from proxy.net import Family, Transport
from tests.support.daemon_lab import NODE, POD, start

IN_VM = [pytest.mark.full_kernel, pytest.mark.slow]
OUTSIDER = "203.0.113.9"
FORMS = {"IPv4": "10.244.2.{}", "IPv6": "fd00:10:244:2::{}"}
SILENCE = "table inet silence { chain in { type filter hook input priority 0; %s; }; }"
# Like a CNI's masquerade rule, it keeps flows tracked and translated whatever the proxy's rules.
OTHER_NAT = """
table inet cni {
    chain post { type nat hook postrouting priority 110; ip daddr 192.0.2.1 masquerade; }
}
"""


def slices(name, host, **options):
    return [
        endpoint_slice(name, [endpoint(form.format(host), "node-2")], family=family, **options)
        for family, form in FORMS.items()
    ]


def from_port(port, sent):
    return replace(sent, sender=replace(sent.sender, port=port))


def silence(host):
    """Make a pod ignore new connections. Returns what undoes it."""
    host.run("nft", "-f", "-", stdin=SILENCE % "tcp flags == syn drop")
    return lambda: host.run("nft", "delete table inet silence")


@pytest.mark.parametrize("mode", ["nftables", "iptables", pytest.param("ipvs", marks=IN_VM)])
def test_a_client_with_a_fixed_port_is_served_and_an_open_connection_stays(lab, mode):
    early = [from_port(700, probe(POD, ip, 80)) for ip in ("10.96.0.10", "fd00:10:96::10")]
    early.append(from_port(700, probe(OUTSIDER, "198.51.100.1", 80, via=NODE)))
    ignored = [from_port(701, probe(POD, ip, 80)) for ip in ("10.96.0.11", "fd00:10:96::11")]
    ignored.append(from_port(701, probe(OUTSIDER, "192.168.0.1", 30011)))
    lab.nodes[NODE].run("nft", "-f", "-", stdin=OTHER_NAT)
    lab.apply(service("old", "10.96.0.11", "fd00:10:96::11", node_port=30011), *slices("old", 11))
    start(lab, mode=mode)

    def reached():
        return [outcome.destination for outcome in lab.send_all([*early, *ignored])]

    with lab.flow(probe(POD, "10.96.0.11", 80)) as open_connection:
        assert open_connection.ask().destination == "10.244.2.11:8080"
        silence(lab.network.pods["default/pod-2-1"])
        assert reached() == [None] * 6
        new = service("new", "10.96.0.10", "fd00:10:96::10", externalIPs=["198.51.100.1"])
        lab.apply(new, *slices("new", 12), *slices("old", 12))
        served = ["10.244.2.12:8080", "[fd00:10:244:2::12]:8080", "10.244.2.12:8080"] * 2
        wait_until(lambda: reached() == served, "the clients to be served", timeout=45)
        assert open_connection.ask().destination == "10.244.2.11:8080"


class Interrupted(LinuxConntrack):
    """Lets something happen just before one of the calls that `abandon` makes."""

    def __init__(self, call_number, event):
        super().__init__()
        self._calls_left, self._event = call_number, event

    def _ask_about(self, *arguments):
        self._calls_left -= 1
        if self._calls_left == 0:
            self._event()
        return super()._ask_about(*arguments)


def test_a_connection_survives_wherever_its_answer_falls_in_the_clearing(lab):
    lab.apply(service("web", "10.96.0.10"), *slices("web", 11))
    start(lab).stop()
    pod, node = lab.network.pods["default/pod-2-1"], lab.nodes[NODE]
    clients = []
    for call_number in (1, 2, 3):
        listen_again = silence(pod)
        client = lab.flow(from_port(700 + call_number, probe(POD, "10.96.0.10", 80)))
        clients.append(client)
        assert client.ask(patience=0.01).verdict == "dropped"

        def answer(client=client, listen_again=listen_again):
            listen_again()
            # The client's own retransmission is answered, with a greeting.
            assert select.select([client.socket], [], [], scaled(10))[0]
            assert client.result().verdict == "delivered"
            time.sleep(0.1)  # for the last ACK, after which nothing renews the flow

        with node.entered():
            conntrack = Interrupted(call_number, answer)
            [flow] = conntrack.flows(Family.IPV4, Transport.TCP, 80, only_opening=True)
            abandon(conntrack, flow)
    time.sleep(GRACE_SECONDS + 0.2)
    with node.entered():
        left = list(LinuxConntrack().flows(Family.IPV4, Transport.TCP, 80))
    assert sorted(flow.original.source_port for flow in left) == [701, 702, 703]
    for client in clients:
        with client:
            assert client.ask().verdict == "delivered"
