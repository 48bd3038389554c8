import errno
import subprocess

import pytest

from proxy.kernel.ipset.api import Entry, SetSpec, SetType
from proxy.net import Cidr, Family, Transport, parse_address
from tests.support.errors import refused

V4, V6 = parse_address("10.96.0.1"), parse_address("fd00:96::1")
PORTS = SetSpec("a", SetType.IP_PORT, Family.IPV4)
SAMPLES = {
    "30080": (SetType.PORT, None, Entry(port=30080)),
    "10.96.0.1": (SetType.IP, Family.IPV4, Entry(V4)),
    "fd00:96::1": (SetType.IP, Family.IPV6, Entry(V6)),
    "10.0.0.0/8": (SetType.NET, Family.IPV4, Entry(network=Cidr.parse("10.0.0.0/8"))),
    "10.96.0.1,sctp:9": (SetType.IP_PORT, Family.IPV4, Entry(V4, Transport.SCTP, 9)),
    "fd00:96::1,udp:53,fd00:96::1": (
        SetType.IP_PORT_IP,
        Family.IPV6,
        Entry(V6, Transport.UDP, 53, Cidr.host(V6)),
    ),
    "10.96.0.1,tcp:80,192.0.2.0/24": (
        SetType.IP_PORT_NET,
        Family.IPV4,
        Entry(V4, Transport.TCP, 80, Cidr.parse("192.0.2.0/24")),
    ),
    "fd00:96::1,tcp:80,8000::/1": (
        SetType.IP_PORT_NET,
        Family.IPV6,
        Entry(V6, Transport.TCP, 80, Cidr.parse("8000::/1")),
    ),
}


def many(count):
    return [Entry(bytes([10, *n.to_bytes(3)]), Transport.TCP, 80) for n in range(count)]


@pytest.mark.parametrize("text", SAMPLES)
def test_each_type_reads_back_what_was_added(kernel, text):
    kind, family, entry = SAMPLES[text]
    ipsets, spec = kernel.ipsets, SetSpec("a", kind, family)
    ipsets.create(spec)
    ipsets.add("a", [entry, entry])
    assert (ipsets.names(), ipsets.describe("a")) == (["a"], spec)
    assert (ipsets.entries("a"), ipsets.size("a")) == ([entry], 1)
    ipsets.remove("a", [entry, entry])
    assert ipsets.entries("a") == []
    ipsets.destroy("a")
    assert ipsets.names() == []


@pytest.mark.root
@pytest.mark.parametrize("text", SAMPLES)
def test_the_ipset_program_writes_an_entry_as_we_do(linux, text):
    kind, family, entry = SAMPLES[text]
    linux.ipsets.create(SetSpec("a", kind, family))
    linux.ipsets.add("a", [entry])
    saved = subprocess.run(["ipset", "save"], capture_output=True, text=True, check=True)
    assert saved.stdout.splitlines()[1:] == [f"add a {text}"] == [f"add a {entry}"]


def test_a_set_holds_as_many_entries_as_it_was_made_for(kernel):
    entries = many(3001)
    kernel.ipsets.create(SetSpec("a", SetType.IP_PORT, Family.IPV4, max_entries=3000))
    with refused(errno.ENOSPC, "10.0.11.184,tcp:80"):
        kernel.ipsets.add("a", entries)
    assert set(kernel.ipsets.entries("a")) == set(entries[:3000])


def test_bad_requests_are_refused(kernel):
    ipsets = kernel.ipsets
    ipsets.create(SetSpec("a", SetType.IP_PORT_NET, Family.IPV4))
    with refused(errno.EEXIST):
        ipsets.create(PORTS)
    with refused(errno.EINVAL):
        ipsets.create(SetSpec("x" * 32, SetType.IP, Family.IPV4))
    with refused(errno.EINVAL):
        ipsets.add("a", [Entry(V4, Transport.TCP, 80, Cidr.parse("0.0.0.0/0"))])
    with refused(errno.EINVAL):
        ipsets.add("a", [Entry(V6, Transport.TCP, 80, Cidr.host(V6))])


def test_a_missing_set_is_named(kernel):
    ipsets = kernel.ipsets
    ipsets.create(PORTS)
    for call in (ipsets.describe, ipsets.size, ipsets.entries, ipsets.destroy):
        with refused(errno.ENOENT, "gone"):
            call("gone")
    for call in (ipsets.add, ipsets.remove):
        with refused(errno.ENOENT, "gone"):
            call("gone", many(1))
