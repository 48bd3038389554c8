import subprocess
import time

import pytest

from fakes.kernel import FakeKernel
from proxy.kernel.conntrack.api import Direction, Flow
from proxy.net import Family, Transport, format_address, parse_address

PREFIXES = {Family.IPV4: "10.0.0.", Family.IPV6: "fd00::"}


def flow(family, host, port, protocol=Transport.UDP):
    client, service, pod = (parse_address(f"{PREFIXES[family]}{n}") for n in (1, host, 99))
    source_port = 1000 * host + port
    original = Direction(client, source_port, service, port)
    return Flow(protocol, original, Direction(pod, 8080, client, source_port))


def track(kernel, flow, status="SEEN_REPLY"):
    if isinstance(kernel, FakeKernel):
        kernel.conntrack.track(flow, seconds=600)
        return
    options = ["--src", "--sport", "--dst", "--dport"]
    options += ["--reply-src", "--reply-port-src", "--reply-dst", "--reply-port-dst"]
    values = [v if isinstance(v, int) else format_address(v) for v in flow.original + flow.reply]
    command = ["conntrack", "-I", "-p", flow.protocol.label, "--timeout", "600"]
    if flow.is_opening:
        command += ["--state", "SYN_SENT"]
    elif flow.protocol is Transport.TCP:
        command += ["--state", "ESTABLISHED", "--status", status]
    command += [f"{option}={value}" for option, value in zip(options, values, strict=True)]
    subprocess.run(command, check=True, capture_output=True)


def directions(flows):
    return {(each.original, each.reply) for each in flows}


@pytest.mark.parametrize("family", Family)
def test_flows_are_filtered_by_family_protocol_port_and_address(kernel, family):
    wanted, other_host, other_port = flow(family, 2, 53), flow(family, 3, 53), flow(family, 2, 54)
    (other_family,) = set(Family) - {family}
    others = flow(other_family, 2, 53), flow(family, 2, 53, Transport.TCP)
    for each in (wanted, other_host, other_port, *others):
        track(kernel, each)

    def found(*where):
        return directions(kernel.conntrack.flows(family, Transport.UDP, *where))

    assert found(53, wanted.original.destination) == directions([wanted])
    assert found(53) == directions([wanted, other_host])
    assert found(0) == directions([wanted, other_host, other_port])


@pytest.mark.parametrize("family", Family)
def test_a_flow_is_deleted_once_even_while_flows_are_being_read(kernel, family):
    for host in (2, 3):
        track(kernel, flow(family, host, 53))
    track(kernel, flow(family, 2, 54))
    for each in kernel.conntrack.flows(family, Transport.UDP, 53):
        assert kernel.conntrack.delete(each)
        assert not kernel.conntrack.delete(each)
    left = kernel.conntrack.flows(family, Transport.UDP, 0)
    assert directions(left) == directions([flow(family, 2, 54)])


def test_a_later_flow_with_the_same_addresses_is_spared(kernel):
    track(kernel, flow(Family.IPV4, 2, 53))
    (current,) = kernel.conntrack.flows(Family.IPV4, Transport.UDP, 53)
    assert not kernel.conntrack.delete(current._replace(id=current.id ^ 1))
    assert kernel.conntrack.delete(current)


@pytest.mark.parametrize("family", Family)
def test_only_a_flow_that_has_seen_nothing_but_its_syn_is_opening(kernel, family):
    opening, answered, midway = (flow(family, host, 80, Transport.TCP) for host in (2, 3, 4))
    track(kernel, opening._replace(is_opening=True))
    track(kernel, answered)
    track(kernel, midway, status="UNSET")
    found = kernel.conntrack.flows(family, Transport.TCP, 0, only_opening=True)
    assert directions(found) == directions([opening])
    states = [kernel.conntrack.look_up(each).is_opening for each in (opening, answered, midway)]
    assert states == [True, False, False]


def test_a_flow_expires_at_the_end_of_the_lifetime_that_it_was_given(kernel):
    brief, lasting, absent = (flow(Family.IPV4, host, 80, Transport.TCP) for host in (2, 3, 4))
    track(kernel, brief)
    track(kernel, lasting)
    for each in (brief, absent):
        kernel.conntrack.set_lifetime(each, 1)
    assert [bool(kernel.conntrack.look_up(each)) for each in (brief, absent)] == [True, False]
    if isinstance(kernel, FakeKernel):
        kernel.clock.now += 1.1
    else:
        time.sleep(1.1)
    assert [bool(kernel.conntrack.look_up(each)) for each in (brief, lasting)] == [False, True]


@pytest.mark.parametrize("family", Family)
@pytest.mark.parametrize("protocol", [Transport.UDP, Transport.TCP])
def test_flows_can_be_narrowed_to_many_destinations(kernel, family, protocol):
    flows = [flow(family, host, port, protocol) for host in (2, 3) for port in (53, 54, 55)]
    for each in flows:
        track(kernel, each)
    among = {flows[0].original[2:], (None, 55)}
    found = kernel.conntrack.flows(family, protocol, 0, among=among)
    assert directions(found) == directions([flows[0], flows[2], flows[5]])
