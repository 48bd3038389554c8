from hypothesis import example, given
from hypothesis import strategies as st

from proxy.kernel.nftables.api import Table
from proxy.net import Family
from simulator.dumps.nft.rules import read_rule
from simulator.dumps.nft.scope import Scope
from simulator.dumps.nft.shortcuts import read_endpoint_rule

ADDRESSES = st.ip_addresses(v=4).map(str)


def both_readings(text):
    return read_endpoint_rule(text, Family.IPV4), read_rule(text, Scope(Family.IPV4, Table()))


@given(ADDRESSES, st.sampled_from(["tcp", "udp"]), st.integers(1, 65535))
@example("10.244.1.12", "tcp", 65535)
def test_an_endpoints_rules_read_the_same_either_way(address, protocol, port):
    hairpin = f"ip saddr {address} jump mark-for-masquerade"
    for text in (hairpin, f"meta l4proto {protocol} dnat to {address}:{port}"):
        quick, general = both_readings(text)
        assert quick == general


def test_what_is_malformed_is_left_to_the_general_reader():
    for text in ("ip saddr 10.0.0.256 jump a", "meta l4proto tcp dnat to 10.0.0.1:65536"):
        assert read_endpoint_rule(text, Family.IPV4) is None
