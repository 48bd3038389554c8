"""The packets that `SimulatedCluster.send` predicts are those that real hosts capture."""

import json
import socket
from contextlib import closing, suppress

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPerror
from scapy.layers.inet6 import ICMPv6DestUnreach, IPerror6, IPv6

from e2e.lab.bed import LabBed
from e2e.lab.objects import endpoint, endpoint_slice, service, small_cluster
from e2e.lab.waiting import wait_until
from proxy.net import parse_address
from simulator import SimulatedCluster
from simulator.inputs import load_cluster
from simulator.scenarios.script import ProxyOptions

EVERY_PROTOCOL = 3
OUTSIDER, NODE, BALANCER = "203.0.113.9", "192.168.0.1", "198.51.100.1"
POD, POD6 = "10.244.1.11", "fd00:10:244:1::11"
SERVER, SERVER6 = "10.244.2.11", "fd00:10:244:2::11"
OBJECTS = [
    service("web", "10.96.0.20", "fd00:10:96::20", node_port=30080),
    endpoint_slice("web", [endpoint(SERVER, "node-2")]),
    endpoint_slice("web", [endpoint(SERVER6, "node-2")], family="IPv6"),
    service("dns", "10.96.0.21", protocol="UDP"),
    endpoint_slice("dns", [endpoint(SERVER, "node-2")], protocol="UDP"),
    service("local", "10.96.0.22", node_port=30081, externalTrafficPolicy="Local"),
    endpoint_slice("local", [endpoint(SERVER, "node-2")]),
    service("idle", "10.96.0.23", "fd00:10:96::23", node_port=30082, ingress=[BALANCER]),
]
SYN = TCP(seq=41, options=[("MSS", 1400)])
# The ends, the transport layer and its port, and the verdict.
CONNECTIONS = [
    (POD, "10.96.0.20", SYN, 80, "delivered"),
    (POD6, "fd00:10:96::20", SYN, 80, "delivered"),
    (POD, "10.96.0.21", UDP() / b"a question", 80, "delivered"),
    (SERVER, "10.96.0.20", SYN, 80, "delivered"),
    (OUTSIDER, NODE, SYN, 30080, "delivered"),
    (OUTSIDER, NODE, SYN, 30081, "dropped"),
    (POD, "10.96.0.23", SYN, 80, "rejected"),
    (POD6, "fd00:10:96::23", SYN, 80, "rejected"),
    (POD, BALANCER, SYN, 80, "rejected"),
    (OUTSIDER, NODE, SYN, 30082, "rejected"),
    (OUTSIDER, NODE, SYN, 9, "rejected"),
    (OUTSIDER, NODE, UDP() / b"a question", 9, "rejected"),
]


class Capture:
    """What arrives at a host, other than the traffic between neighbours."""

    def __init__(self, host):
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(("eth0", EVERY_PROTOCOL))
        self._packets = []

    def packets(self):
        with suppress(BlockingIOError):
            while True:
                data, (_, kind, direction, *_) = self._socket.recvfrom(2048)
                if direction == socket.PACKET_HOST and kind in (0x0800, 0x86DD):
                    self._packets.append((IP if kind == 0x0800 else IPv6)(data))
        layers = (TCP, UDP, IPerror, IPerror6)
        return [each for each in self._packets if any(layer in each for layer in layers)]

    def close(self):
        self._socket.close()


def essentials(packet, is_request, is_masqueraded=False):
    """All but what is documented as not predicted."""
    layer = packet.payload
    if isinstance(layer, ICMP | ICMPv6DestUnreach):
        quoted = layer.payload
        return packet.src, packet.dst, layer.type, layer.code, quoted.src, quoted.dst, quoted.dport
    ends = packet.src, None if is_masqueraded else layer.sport, packet.dst, layer.dport
    if is_request:
        # The checksum covers the addresses, so it agrees only if the port does too.
        return *ends, bytes(layer)[4:] if not is_masqueraded else (layer.seq, layer.options)
    return (*ends, layer.flags, layer.ack) if isinstance(layer, TCP) else ends


def inject(host, packet):
    family = socket.AF_INET if isinstance(packet, IP) else socket.AF_INET6
    with host.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        raw.sendto(bytes(packet), (packet.dst, 0))


def compare(network, packet, predicted):
    outcome, request, answer = predicted
    ends = packet.src, request.dst if request else SERVER
    client, server = (network.host_at(parse_address(each)) for each in ends)
    with closing(Capture(client)) as at_client, closing(Capture(server)) as at_server:
        inject(client, packet)
        if answer is None:
            with pytest.raises(TimeoutError):
                wait_until(lambda: at_client.packets() + at_server.packets(), "a packet", 0.3)
            return
        wanted = essentials(answer, is_request=False)
        with suppress(TimeoutError):
            wait_until(lambda: len(at_client.packets()) > (client is server), "the answer", 2)
        assert wanted in [essentials(each, is_request=False) for each in at_client.packets()]
        if outcome.verdict == "delivered":
            seen = at_server.packets()[0]
            masqueraded = outcome.masqueraded
            assert essentials(seen, True, masqueraded) == essentials(request, True, masqueraded)


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_both_ends_capture_what_was_predicted(make_lab, tmp_path, mode):
    path = tmp_path / "cluster.json"
    items = [*small_cluster().documents.values(), *OBJECTS]
    path.write_text(json.dumps({"kind": "List", "items": items}))
    cluster, simulated = load_cluster([path]), SimulatedCluster(path, mode=mode)
    options = ProxyOptions(pod_cidrs=cluster.pod_cidrs)
    with closing(LabBed(make_lab(cluster), "ours", mode, options)) as bed:
        for number, (source, destination, layer, port, verdict) in enumerate(CONNECTIONS):
            packet = (IPv6 if ":" in source else IP)(src=source, dst=destination) / layer
            packet.sport, packet.dport = 20000 + number, port
            [predicted] = simulated.send(packet)
            assert predicted.outcome.verdict == verdict, packet
            compare(bed.lab.network, packet, predicted)
