import errno
import queue

import pytest
from msgspec.structs import replace

from fakes.faults import refusal
from fakes.kernel import FakeKernel
from proxy.backends import load_mode, modes_of
from proxy.backends.api import UnsupportedError
from proxy.cluster.node_facts import NodeFacts
from proxy.daemon import cleanup, host
from proxy.daemon.families import check_families, primary_family
from proxy.daemon.supervisor import FatalError
from proxy.net import Cidr, Family
from proxy.platform.linux import size_conntrack
from proxy.settings import DetectLocal, Settings
from tests.support.configs import options
from tests.support.planning import HERE

V4, V6 = Family
IPV6_RANGE = (Cidr.parse("fd00::/64"),)


def mode_without(missing):
    def check_support(kernel, family, settings):
        if family is missing:
            raise UnsupportedError("no such module")

    return replace(load_mode("nftables"), check_support=check_support)


@pytest.mark.parametrize(
    ("missing", "primary", "offered", "expected"),
    [(None, V6, [V4, V6], [V6, V4]), (V6, V4, [V4, V6], [V4]), (None, V4, [V4], [V4])],
)
def test_every_family_that_can_be_served_is(missing, primary, offered, expected):
    mode = mode_without(missing)
    assert host.supported_families(FakeKernel(), mode, Settings(), primary, offered) == expected


@pytest.mark.parametrize(("missing", "offered"), [(V6, [V4, V6]), (None, [V4])])
def test_an_unsupported_primary_family_is_fatal(missing, offered):
    with pytest.raises(FatalError, match="nftables mode can't serve IPv6"):
        host.supported_families(FakeKernel(), mode_without(missing), Settings(), V6, offered)


def test_a_node_without_ips_is_taken_for_ipv4():
    assert primary_family(NodeFacts("n")) is V4


def test_a_cluster_cidr_of_the_other_family_is_fatal_only_on_a_single_stack(caplog):
    settings = Settings(cluster_cidrs=IPV6_RANGE)
    check_families(settings, HERE, [V4, V6])
    assert "clusterCIDR has no IPv4 range" in caplog.records[0].err
    with pytest.raises(FatalError, match="clusterCIDR"):
        check_families(settings, HERE, [V4])


def test_pod_cidrs_of_the_other_family_matter_only_when_they_detect_pods():
    node = replace(HERE, pod_cidrs=IPV6_RANGE)
    check_families(Settings(), node, [V4, V6])
    with pytest.raises(FatalError, match="podCIDRs"):
        check_families(Settings(detect_local=DetectLocal.NODE_CIDR), node, [V4, V6])


def test_each_conntrack_flag_reaches_its_sysctl():
    kernel = FakeKernel()
    before = dict(kernel.sysctls.values)
    flags = {"min": 900000, "max-per-core": 1, "tcp-be-liberal": "true", "udp-timeout": "3s"}
    flags |= {"udp-timeout-stream": "4s", "tcp-timeout-established": "1s"}
    chosen = options(*(f"--conntrack-{name}={value}" for name, value in flags.items()))
    size_conntrack(kernel, chosen.config.conntrack)
    written = dict(kernel.sysctls.values.items() - before.items())
    assert {
        name.split(".")[-1].removeprefix("nf_conntrack_"): written[name] for name in written
    } == {
        "max": 900000,
        "hashsize": 225000,
        "tcp_be_liberal": 1,
        "tcp_timeout_established": 1,
        "tcp_timeout_close_wait": 3600,
        "udp_timeout": 3,
        "udp_timeout_stream": 4,
    }


def test_conntrack_is_loaded_before_its_sysctls_are_set():
    kernel = FakeKernel()
    values, kernel.sysctls.values = kernel.sysctls.values, {}
    kernel.conntrack.flows = lambda *_: iter(kernel.sysctls.values.update(values) or ())
    size_conntrack(kernel, options().config.conntrack)
    assert kernel.sysctls.read("net.netfilter.nf_conntrack_tcp_timeout_close_wait") == 3600


@pytest.mark.parametrize("heir", [None, "nftables"])
def test_clean_up_visits_every_mode_despite_failures(monkeypatch, caplog, heir):
    visited = []

    def load(name):
        def clean_up(kernel, family, settings, told_heir):
            visited.append((name, family, told_heir))
            if family is V4:
                raise refusal(errno.EPERM, name)
            return ["kept a chain"]

        return replace(load_mode("nftables"), clean_up=clean_up)

    monkeypatch.setattr(cleanup, "load_mode", load)
    assert not cleanup.clean_up("linux", FakeKernel(), [V4, V6], Settings(), heir)
    assert visited == [(name, family, heir) for name in modes_of("linux") for family in Family]
    assert caplog.messages == ["Failed to clean up", "kept a chain"] * len(modes_of("linux"))


def test_a_clean_up_holds_up_nothing_and_is_repeated_until_it_succeeds():
    results = queue.SimpleQueue()
    sweep = cleanup.start_sweep(lambda: results.get(timeout=60), retry_seconds=0)
    assert sweep.is_alive()
    for result in (False, False, True, "unused"):
        results.put(result)
    sweep.join(60)
    assert (sweep.is_alive(), results.qsize()) == (False, 1)


def test_clean_up_of_a_clean_host_is_quiet(caplog):
    assert cleanup.clean_up("linux", FakeKernel(), [V4, V6], Settings(), None)
    assert not caplog.records
