"""HNS's contract: on the fake, through its JSON, and with `-m hns` on Windows through the DLL.

A failure on a real HNS means that the fake is wrong. The tests make an overlay network, which may
interrupt the host's traffic, and touch nothing outside it.
"""

import json
import sys

import pytest
from msgspec.structs import replace

from e2e.windows.documents import DocumentHns
from fakes.hns import FakeHns
from proxy.backends.kernelspace.failures import COLLISIONS, REFUSALS
from proxy.kernel.hns import wire
from proxy.kernel.hns.api import Balancer, Endpoint, HnsError, MappingFlags, PortMapping
from proxy.kernel.hns.client import HnsClient
from proxy.net import parse_address

NAME = "kube-proxy-py-tëst"
NOBODY = "01234567-89ab-cdef-0123-456789abcdef"
SUBNET = {
    "IpAddressPrefix": "192.168.100.0/24",
    "Routes": [{"NextHop": "192.168.100.1", "DestinationPrefix": "0.0.0.0/0"}],
    "Policies": [{"Type": "VSID", "Settings": {"IsolationId": 5000}}],
}
NETWORK = {
    "SchemaVersion": {"Major": 2, "Minor": 0},
    "Name": NAME,
    "Type": "Overlay",
    "Ipams": [{"Type": "Static", "Subnets": [SUBNET]}],
    # Not kept across a reboot.
    "Flags": 8,
}
VIP = parse_address("10.96.200.1")
REAL = [pytest.param("dll", marks=pytest.mark.hns)] * (sys.platform == "win32")


@pytest.fixture(scope="module", params=["fake", "json", *REAL])
def host(request):
    fake = FakeHns()
    if request.param == "dll":
        from proxy.kernel.hns.dll import DllCalls

        calls = DllCalls()
    else:
        calls = DocumentHns(fake)
    network = wire.read_id(calls.create("Network", json.dumps(NETWORK, ensure_ascii=False)))
    yield fake if request.param == "fake" else HnsClient(calls, fake.host_mac)
    calls.delete("Network", network)


@pytest.fixture
def hns(host):
    network = host.network(NAME).id
    balancers, endpoints = host.balancer_ids(), host.endpoint_ids(network)
    yield host
    ours = host.endpoint_ids(network)
    for each in host.balancer_ids() - balancers:
        if host.balancer(each).endpoints <= ours:
            host.delete_balancer(each)
    for each in ours - endpoints:
        host.delete_endpoint(each)


def remote(hns, host):
    address, provider = parse_address(f"192.168.101.{host}"), parse_address("192.0.2.2")
    return Endpoint(hns.network(NAME).id, (address,), b"\x02\x11" + address, True, provider)


def balancer_over(hns, *hosts):
    ids = frozenset(hns.create_endpoint(remote(hns, each)) for each in hosts)
    return Balancer(ids, (VIP,), (PortMapping(6, 80, 8080),), parse_address("192.168.100.2"))


def refusal(call, *arguments):
    with pytest.raises(HnsError) as caught:
        call(*arguments)
    return caught.value.code


def test_the_version_has_load_balancers(hns):
    assert hns.version().has_load_balancers


def test_a_network_is_found_by_its_name(hns):
    found = hns.network(NAME)
    assert (found.name, found.is_overlay, found.id.islower()) == (NAME, True, True)
    assert hns.network("kube-proxy-py-absent") is None


@pytest.mark.parametrize("is_remote", [True, False])
def test_an_endpoint_reads_back_as_written_and_unnamed(hns, is_remote):
    wanted = remote(hns, 1)
    if not is_remote:
        wanted = Endpoint(wanted.network, (parse_address("192.168.100.2"),), wanted.mac)
    made = hns.create_endpoint(wanted)

    found = hns.endpoint(made)
    assert (replace(found, name=""), found.name in ("", "Ethernet")) == (wanted, True)
    assert made in hns.endpoint_ids(wanted.network)
    hns.delete_endpoint(made)
    assert (hns.endpoint(made), made in hns.endpoint_ids(wanted.network)) == (None, False)


def test_an_address_has_one_remote_endpoint(hns):
    hns.create_endpoint(remote(hns, 1))
    assert refusal(hns.create_endpoint, remote(hns, 1)) in REFUSALS


def test_what_is_absent_reads_as_none_and_is_deleted_quietly(hns):
    hns.delete_endpoint(NOBODY)
    hns.delete_balancer(NOBODY)
    assert (hns.endpoint(NOBODY), hns.balancer(NOBODY)) == (None, None)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"is_dsr": True},
        {"vips": (), "mappings": (PortMapping(6, 30080, 8080, 0, MappingFlags(18)),)},
        {"mappings": (PortMapping(17, 53, 5353, 2, MappingFlags(16)),)},
        {"mappings": (PortMapping(6, 80, 8080, 0, MappingFlags(28)),), "is_dsr": True},
        {"mappings": (PortMapping(132, 3868, 3868),)},
    ],
    ids=["plain", "dsr", "node port", "udp with affinity", "preserved", "sctp"],
)
def test_a_load_balancer_reads_back_as_written(hns, changes):
    """Or every restart would make it anew."""
    wanted = replace(balancer_over(hns, 1, 2), **changes)
    made = hns.create_balancer(wanted)

    assert (hns.balancer(made), made in hns.balancer_ids()) == (wanted, True)
    hns.delete_balancer(made)
    assert (hns.balancer(made), made in hns.balancer_ids()) == (None, False)


def test_a_listener_has_one_load_balancer(hns):
    hns.create_balancer(balancer_over(hns, 1))
    rival = balancer_over(hns, 2)

    assert refusal(hns.create_balancer, rival) in COLLISIONS
    assert hns.create_balancer(replace(rival, mappings=(PortMapping(17, 80, 8080),)))


@pytest.mark.parametrize("members", [[], [NOBODY]])
def test_a_load_balancer_needs_endpoints_that_exist(hns, members):
    before = hns.balancer_ids()
    refusal(hns.create_balancer, replace(balancer_over(hns), endpoints=frozenset(members)))
    assert hns.balancer_ids() == before


def test_the_endpoints_are_modified_in_place_where_the_version_says_so(hns):
    first, second = balancer_over(hns, 1), balancer_over(hns, 2, 3)
    made = hns.create_balancer(first)

    if hns.version().has_modify:
        hns.modify_balancer(made, second)
    else:
        refusal(hns.modify_balancer, made, second)

    assert hns.balancer(made) == (second if hns.version().has_modify else first)


def test_an_endpoint_in_use_is_not_deleted(hns):
    wanted = balancer_over(hns, 1)
    hns.create_balancer(wanted)
    assert refusal(hns.delete_endpoint, *wanted.endpoints) in REFUSALS
