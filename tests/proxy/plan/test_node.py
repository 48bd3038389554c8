import pytest
from msgspec.structs import replace

from proxy.net import Cidr, Family, format_address, parse_address
from proxy.plan.capabilities import Capabilities
from tests.support.planning import HERE, planner

ON_HOST = ["10.0.0.5", "127.0.0.1", "192.0.2.1", "2001:db8::1", "fe80::1", "::1"]
NODE = replace(HERE, host_addresses=tuple(map(parse_address, ON_HOST)))
PRIMARY = Capabilities(node_ports_on_primary_by_default=True)
LOOPBACK = Capabilities(loopback_node_ports=True)
LISTED = Capabilities(wildcard_node_ports=False)


def node_ports(capabilities, *cidrs, node=NODE, **settings):
    cidrs = tuple(map(Cidr.parse, cidrs))
    plans = planner(capabilities=capabilities, node=node, node_port_cidrs=cidrs, **settings).plans
    addresses = [plan.node.node_port_addresses for plan in plans.values()]
    texts = ["any" if each is None else " ".join(map(format_address, each)) for each in addresses]
    return *texts, plans[Family.IPV4].node.loopback_node_ports


@pytest.mark.parametrize(
    ("capabilities", "cidrs", "expected"),
    [
        (PRIMARY, [], ("192.0.2.1", "2001:db8::1", False)),
        (PRIMARY, ["10.0.0.0/8", "127.0.0.0/8"], ("10.0.0.5", "any", False)),
        (PRIMARY, ["0.0.0.0/0", "fd00::/8"], ("any", "", False)),
        (LOOPBACK, [], ("any", "any", True)),
        (LOOPBACK, ["10.0.0.0/8"], ("10.0.0.5", "any", False)),
        (LOOPBACK, ["127.0.0.0/8", "::1/128"], ("127.0.0.1", "", True)),
        (LISTED, [], ("10.0.0.5 192.0.2.1", "2001:db8::1", False)),
    ],
)
def test_node_port_addresses(capabilities, cidrs, expected):
    assert node_ports(capabilities, *cidrs) == expected


def test_primary_leaves_open_a_family_that_the_node_has_no_address_in():
    assert node_ports(PRIMARY, node=replace(NODE, ips=NODE.ips[:1])) == ("192.0.2.1", "any", False)


def test_loopback_node_ports_can_be_turned_off():
    assert node_ports(LOOPBACK, localhost_node_ports=False) == ("any", "any", False)


def test_primary_adds_to_the_ranges():
    found = node_ports(LOOPBACK, "127.0.0.0/8", "10.0.0.0/8", node_ports_on_primary=True)
    assert found == ("10.0.0.5 127.0.0.1 192.0.2.1", "2001:db8::1", True)
