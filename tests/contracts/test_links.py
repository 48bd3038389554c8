import errno
import subprocess

import pytest

from fakes.kernel import FakeKernel
from proxy.kernel.links.api import InterfaceAddress
from proxy.net import Family, parse_address
from tests.support.errors import refused

V4, V6, OTHER = map(parse_address, ["10.96.0.1", "fd00:96::1", "10.96.0.2"])
HOST_V4, HOST_V6 = map(parse_address, ["192.0.2.1", "2001:db8::1"])


def add_interface(kernel, name, addresses=()):
    if isinstance(kernel, FakeKernel):
        kernel.links.add_interface(name, [parse_address(a.partition("/")[0]) for a in addresses])
        return
    commands = [f"link add {name} type veth peer name {name}p"]
    commands += [f"address add {address} dev {name}" for address in addresses]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def test_addresses_come_with_their_interfaces(kernel):
    add_interface(kernel, "eth0", ["192.0.2.1/24", "2001:db8::1/64"])
    assert set(kernel.links.addresses()) == {
        InterfaceAddress("eth0", HOST_V4),
        InterfaceAddress("eth0", HOST_V6),
    }


@pytest.mark.parametrize(("without", "left"), [("many", 2), ("absent", 302)])
def test_one_interface_can_be_left_out(kernel, without, left):
    add_interface(kernel, "eth0", ["192.0.2.1/24", "2001:db8::1/64"])
    add_interface(kernel, "many")
    kernel.links.bind("many", [bytes([10, 96, *divmod(n, 256)]) for n in range(300)])
    found = kernel.links.addresses(without)
    assert len(found) == left
    assert {each.address for each in found if each.interface == "eth0"} == {HOST_V4, HOST_V6}


@pytest.mark.root
def test_the_kernel_never_sends_the_addresses_that_are_left_out(linux, monkeypatch):
    add_interface(linux, "many")
    linux.links.bind("many", [V4, V6])
    received, dump = [], linux.links._socket.dump

    def recorded(*request):
        replies = list(dump(*request))
        received.extend(replies)
        return replies

    monkeypatch.setattr(linux.links._socket, "dump", recorded)
    linux.links.addresses("many")
    assert not any(V4 in reply or V6 in reply for reply in received)
    linux.links.addresses()
    assert any(V6 in reply for reply in received)


def test_bound_lists_one_familys_single_addresses(kernel):
    add_interface(kernel, "eth0", ["192.0.2.1/24", "2001:db8::1/64"])
    kernel.links.bind("eth0", [V4, V6, OTHER])
    kernel.links.unbind("eth0", [OTHER])
    assert kernel.links.bound("eth0", Family.IPV4) == [V4]
    assert kernel.links.bound("eth0", Family.IPV6) == [V6]


@pytest.mark.parametrize("address", [V4, V6], ids=["v4", "v6"])
def test_a_refused_address_does_not_stop_the_rest(kernel, address):
    add_interface(kernel, "eth0")
    kernel.links.bind("eth0", [address])
    with refused(errno.EEXIST, "96.* on eth0"):
        kernel.links.bind("eth0", [address, OTHER])
    assert OTHER in kernel.links.bound("eth0", Family.IPV4)
    with refused(errno.EADDRNOTAVAIL):
        kernel.links.unbind("eth0", [address, address, OTHER])
    assert kernel.links.addresses() == []


def test_an_interface_is_deleted_with_its_addresses(kernel):
    add_interface(kernel, "eth0", ["192.0.2.1/24"])
    kernel.links.delete("eth0")
    assert (kernel.links.exists("eth0"), kernel.links.addresses()) == (False, [])


def test_a_missing_interface_is_named(kernel):
    links = kernel.links
    assert not links.exists("gone")
    for call in (
        lambda: links.delete("gone"),
        lambda: links.bound("gone", Family.IPV4),
        lambda: links.bind("gone", [V4]),
        lambda: links.unbind("gone", [V4]),
    ):
        with refused(errno.ENODEV, "gone"):
            call()


def test_a_dummy_devices_addresses_are_local_until_it_goes(full_kernel):
    links = full_kernel.links
    links.add_dummy("dummy9")
    with refused(errno.EEXIST):
        links.add_dummy("dummy9")
    links.bind("dummy9", [V4])
    assert links.exists("dummy9")
    assert (links.is_local(V4), links.is_local(OTHER)) == (True, False)
    links.delete("dummy9")
    assert not links.exists("dummy9")
    assert (links.is_local(V4), links.is_local(V6)) == (False, False)
