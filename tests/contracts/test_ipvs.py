import errno
import subprocess

import pytest
from msgspec.structs import replace

from proxy.kernel.ipvs.api import (
    Change,
    Flags,
    Forwarding,
    Listener,
    RealServer,
    Timeouts,
    Verb,
    VirtualServer,
)
from proxy.kernel.ipvs.text import format_real_server, format_virtual_server
from proxy.net import Transport, parse_address
from tests.support.errors import refused
from tests.support.ipvs import with_loopback

WEB = VirtualServer(Listener(parse_address("10.96.0.1"), Transport.TCP, 80), "rr")
POD = RealServer(WEB.listener, parse_address("10.244.0.1"), 8080)
DNS = VirtualServer(
    Listener(parse_address("fd00:96::1"), Transport.UDP, 53),
    "mh",
    Flags.FALLBACK | Flags.SOURCE_PORT,
    persistence_seconds=86400,
)
DNS_POD = RealServer(DNS.listener, parse_address("fd00:244::1"), 5353, weight=0)
SIGNALS = VirtualServer(replace(WEB.listener, protocol=Transport.SCTP), "sh", Flags.FALLBACK)
SIGNALS_POD = RealServer(SIGNALS.listener, POD.address, 80, 7, Forwarding.DIRECT)
PAIRS = [(WEB, POD), (DNS, DNS_POD), (SIGNALS, SIGNALS_POD)]


def add(*servers):
    return [Change(Verb.ADD, server) for server in servers]


@pytest.fixture
def ipvs(full_kernel):
    return with_loopback(full_kernel).ipvs


def test_servers_read_back_as_they_were_added(ipvs):
    ipvs.apply(add(*(server for pair in PAIRS for server in pair)))
    assert set(ipvs.virtual_servers()) == {WEB, DNS, SIGNALS}
    for virtual, real in PAIRS:
        assert ipvs.virtual_server(virtual.listener) == virtual
        assert ipvs.real_servers(virtual.listener) == {real: 0}


def test_an_edit_keeps_the_real_servers(ipvs):
    sticky, quiet = replace(WEB, scheduler="lc", persistence_seconds=9), replace(POD, weight=0)
    ipvs.apply([*add(WEB, POD), Change(Verb.EDIT, sticky), Change(Verb.EDIT, quiet)])
    assert (ipvs.virtual_servers(), ipvs.real_servers(WEB.listener)) == ([sticky], {quiet: 0})
    ipvs.apply([Change(Verb.EDIT, WEB)])
    assert ipvs.virtual_servers() == [WEB]


def test_real_servers_go_with_their_virtual_server(ipvs):
    ipvs.apply([*add(WEB, POD), Change(Verb.DELETE, WEB)])
    assert (ipvs.virtual_server(WEB.listener), ipvs.real_servers(WEB.listener)) == (None, {})
    ipvs.apply(add(WEB))
    assert ipvs.real_servers(WEB.listener) == {}


def test_refusals_name_the_change_and_spare_the_others(ipvs):
    ipvs.apply(add(WEB, POD))
    stranger = replace(POD, port=1)
    for port, (code, change) in enumerate(
        [
            (errno.EEXIST, Change(Verb.ADD, WEB)),
            (errno.EEXIST, Change(Verb.ADD, replace(POD, weight=2))),
            (errno.ESRCH, Change(Verb.EDIT, DNS)),
            (errno.ESRCH, Change(Verb.DELETE, DNS)),
            (errno.ESRCH, Change(Verb.ADD, DNS_POD)),
            (errno.ENOENT, Change(Verb.EDIT, stranger)),
            (errno.ENOENT, Change(Verb.DELETE, stranger)),
            (errno.ENOENT, Change(Verb.ADD, replace(DNS, scheduler="none-such"))),
            (errno.EINVAL, Change(Verb.ADD, replace(DNS, scheduler="x" * 16))),
        ],
        start=100,
    ):
        with refused(code, f"{change.verb} .* server"):
            ipvs.apply([change, *add(replace(POD, port=port))])
        assert replace(POD, port=port) in ipvs.real_servers(WEB.listener)
    assert ipvs.virtual_servers() == [WEB]


def test_real_servers_that_are_not_one_host_are_returned_rather_than_raised(ipvs):
    odd = [replace(POD, address=parse_address(a)) for a in ("239.0.0.1", "255.255.255.255")]
    odd += [replace(DNS_POD, address=parse_address(a)) for a in ("ff05::1", "fe80::1", "::")]
    assert ipvs.apply(add(WEB, DNS, *odd, POD)) == odd
    assert ipvs.real_servers(WEB.listener) == {POD: 0}


def test_more_changes_than_fit_one_call(ipvs):
    pods = [replace(POD, port=port) for port in range(1, 401)]
    ipvs.apply(add(WEB, *pods))
    with refused(errno.EEXIST, "10.244.0.1:1 of"):
        ipvs.apply(add(*pods))
    assert set(ipvs.real_servers(WEB.listener)) == set(pods)


def test_a_timeout_of_zero_keeps_the_kernels(ipvs):
    assert ipvs.timeouts() == Timeouts(900, 120, 300)
    ipvs.set_timeouts(Timeouts(7200, 0, 10))
    with refused(errno.EINVAL):
        ipvs.set_timeouts(Timeouts(2**30, 0, 0))
    assert ipvs.timeouts() == Timeouts(7200, 120, 10)


@pytest.mark.root
@pytest.mark.full_kernel
def test_ipvsadm_and_we_read_each_others_text(linux):
    lines = [format_virtual_server(virtual) for virtual, _ in PAIRS]
    lines += [format_real_server(real) for _, real in PAIRS]
    by_mark = "-A -f 7 -s rr"
    script = "ip link set lo up && ipvsadm --restore && ipvsadm --save --numeric"
    text = "\n".join([*lines, by_mark]) + "\n"
    saved = subprocess.run(["sh", "-c", script], input=text, text=True, capture_output=True)
    assert sorted(saved.stdout.splitlines()) == sorted([*lines, by_mark]), saved.stderr
    assert set(linux.ipvs.virtual_servers()) == {WEB, DNS, SIGNALS}
