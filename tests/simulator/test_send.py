import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, TCPerror
from scapy.layers.l2 import Ether
from scapy.layers.sctp import SCTP, SCTPChunkAbort, SCTPChunkInit

from simulator import InputError, SimulatedCluster
from simulator.inputs import EXAMPLE_CLUSTER

OFFICE, ADMIN, NODE = "203.0.113.5", "198.51.100.11", "192.0.2.11"
SYN = IP(src=OFFICE, dst=ADMIN) / TCP(sport=5000, dport=443, seq=41, options=[("MSS", 1400)])


@pytest.fixture(scope="module")
def shop():
    return SimulatedCluster(EXAMPLE_CLUSTER)


def test_each_end_sees_the_packet_as_nat_leaves_it(shop):
    before = bytes(SYN)
    exchanges = shop.send(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / SYN)

    assert [each.outcome.probability for each in exchanges] == [0.5, 0.5]
    for outcome, request, reply in exchanges:
        assert (request.src, f"{request.dst}:{request.dport}") == (NODE, outcome.destination)
        assert (request.seq, request[TCP].options) == (41, [("MSS", 1400)])
        assert reply.answers(SYN)
        assert (reply[TCP].flags, reply.ack) == ("SA", 42)
    assert bytes(SYN) == before


def test_a_drop_is_silence_and_a_closed_port_says_no(shop):
    stranger = IP(src="203.0.113.50", dst=ADMIN) / TCP(dport=443)
    assert shop.send(stranger, via="worker-2")[0][1:] == (None, None)

    closed = IP(src=OFFICE, dst=NODE)
    assert shop.send(closed / TCP(dport=1))[0].at_client[TCP].flags == "RA"
    assert shop.send(closed / UDP(dport=1))[0].at_client[ICMP].code == 3
    refusal = shop.send(closed / SCTP(sport=1, dport=1) / SCTPChunkInit(init_tag=7))[0].at_client
    assert (SCTPChunkAbort in refusal, refusal[SCTP].tag) == (True, 7)


def test_a_rule_refuses_with_an_error_that_quotes_the_packet(shop):
    [(_, request, error)] = shop.send(IP(src=OFFICE, dst="10.96.0.10") / TCP(dport=1))

    assert (request, error.src, error[TCPerror].dport) == (None, NODE, 1)


@pytest.mark.parametrize(
    ("packet", "words"),
    [
        (bytes(SYN), "must be scapy's"),
        (IP(dst=ADMIN) / TCP(), "one IP address as its `src`"),
        (IP(src=OFFICE, dst="198.51.100.0/30") / TCP(), "one as its `dst`"),
        (IP(src=OFFICE, dst=ADMIN) / TCP(flags="A"), "must be a TCP SYN"),
        (IP(src=OFFICE, dst=ADMIN) / ICMP(), "must be a TCP SYN"),
        (IP(src=OFFICE, dst=ADMIN) / TCP(dport=[80, 443]), "one port"),
    ],
    ids=range(6),
)
def test_a_packet_that_opens_no_one_connection_is_refused(shop, packet, words):
    with pytest.raises(InputError, match=words):
        shop.send(packet)
