import os

import pytest

from fakes.kernel import FakeKernel
from proxy.conntrack.sysctls import SysctlError, apply_conntrack_sysctls
from proxy.kernel.sysctl.api import CONNTRACK_HASH_SIZE

LIMIT = "net.netfilter.nf_conntrack_max"


@pytest.fixture
def sysctls(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    return FakeKernel().sysctls


@pytest.mark.parametrize(
    ("before", "per_core", "after"),
    [(65536, 32768, 262144), (65536, 1000, 131072), (1 << 20, 32768, 1 << 20), (65536, 0, 65536)],
)
def test_the_limit_is_only_ever_raised(sysctls, before, per_core, after):
    sysctls.values[LIMIT] = before
    apply_conntrack_sysctls(sysctls, per_core, 131072)
    assert sysctls.read(LIMIT) == after


def test_the_hash_table_follows_the_limit(sysctls):
    apply_conntrack_sysctls(sysctls, 32768, 0)
    assert sysctls.read(CONNTRACK_HASH_SIZE) == 65536


def test_only_timeouts_that_are_given_are_set(sysctls):
    expected = sysctls.values | {"net.netfilter.nf_conntrack_tcp_timeout_established": 86400}
    apply_conntrack_sysctls(sysctls, 0, 0, tcp_established=86400)
    assert sysctls.values == expected


def test_a_read_only_proc_matters_only_if_something_must_change(sysctls):
    sysctls.is_read_only = True
    apply_conntrack_sysctls(sysctls, 1000, 0, tcp_close_wait=60)
    with pytest.raises(SysctlError, match=f"{LIMIT} .*--init-only.*--conntrack-max-per-core=0"):
        apply_conntrack_sysctls(sysctls, 32768, 0)


@pytest.mark.parametrize(("minimum", "limit"), [(131072, 1048576), (3000000, 3000000)])
def test_only_the_minimum_takes_the_limit_past_a_million(sysctls, monkeypatch, minimum, limit):
    monkeypatch.setattr(os, "cpu_count", lambda: 192)
    apply_conntrack_sysctls(sysctls, 32768, minimum)
    assert sysctls.read(LIMIT) == limit
