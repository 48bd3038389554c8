import pytest

from proxy.net import Cidr, format_address, format_host_port, outermost, parse_address


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("10.0.0.1", "10.0.0.1"),
        ("010.001.002.003", "10.1.2.3"),
        ("FD00:0:0::0A", "fd00::a"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_addresses_are_read_as_kubernetes_reads_them(text, canonical):
    assert format_address(parse_address(text)) == canonical


@pytest.mark.parametrize(
    "text", ["", "10.0.0", "10.0.0.256", " 10.0.0.1", "1.2.3.\u0664", "fe80::1%eth0", "1.2.3.4\0"]
)
def test_other_text_is_not_an_address(text):
    with pytest.raises(ValueError, match="is not an IP address"):
        parse_address(text)


def test_a_range_loses_its_host_bits_and_surrounding_space():
    cidr = Cidr.parse(" 10.1.2.3/23 ")
    assert (str(cidr), format_address(cidr.last)) == ("10.1.2.0/23", "10.1.3.255")
    assert parse_address("10.1.3.0") in cidr
    assert parse_address("10.1.4.0") not in cidr
    assert parse_address("a01:300::") not in cidr


@pytest.mark.parametrize(
    ("text", "canonical"), [("::ffff:10.1.2.3/120", "10.1.2.0/24"), ("::ffff:10.1.2.3/24", "::/24")]
)
def test_the_length_of_a_mapped_range_counts_ipv6_bits(text, canonical):
    assert str(Cidr.parse(text)) == canonical


@pytest.mark.parametrize("text", ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/-1", "::/129", "/8"])
def test_other_text_is_not_a_range(text):
    with pytest.raises(ValueError, match="is not a CIDR"):
        Cidr.parse(text)


def test_nested_ranges_collapse():
    cidrs = map(Cidr.parse, ["10.1.0.0/16", "11.0.0.0/8", "10.0.0.0/9", "10.0.0.0/8", "11.0.0.0/8"])
    assert list(map(str, outermost(cidrs))) == ["10.0.0.0/8", "11.0.0.0/8"]


def test_an_ipv6_host_is_bracketed_before_its_port():
    assert format_host_port(parse_address("fd00::1"), 80) == "[fd00::1]:80"
