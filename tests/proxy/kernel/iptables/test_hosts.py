"""Hosts whose iptables is missing or refuses, played by scripts."""

import pytest

from proxy.backends.api import UnsupportedError
from proxy.backends.iptables import MODE
from proxy.kernel.iptables import counters, programs
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family
from proxy.settings import Settings


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_SYSTEM_PATH", "")
    monkeypatch.setattr(counters, "_request", lambda *_: [])

    def write(complaint):
        for name in ("iptables", "iptables-save"):
            (tmp_path / name).write_text(
                '#!/bin/sh\n[ "$1" = --version ] && echo "iptables v1.8.9 (nf_tables)" && exit\n'
                f'echo "{complaint}" >&2; exit 4\n'
            )
            (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize("complaint", [None, "can't initialize table: Table does not exist"])
def test_a_host_without_iptables_is_unsupported_and_needs_no_clean_up(install, complaint):
    if complaint:
        install(complaint)
    with pytest.raises(UnsupportedError, match=complaint or "iptables is not installed"):
        MODE.check_support(LinuxKernel(), Family.IPV4, Settings())
    assert MODE.clean_up(LinuxKernel(), Family.IPV4, Settings(), "nftables") == []


def test_without_the_right_the_mode_says_so_and_clean_up_warns(install):
    install("Could not fetch rule set generation id: Permission denied (you must be root)")
    with pytest.raises(PermissionError):
        MODE.check_support(LinuxKernel(), Family.IPV4, Settings())
    warnings = MODE.clean_up(LinuxKernel(), Family.IPV4, Settings(), "nftables")
    assert "can't look for an earlier proxy's IPv4 rules" in warnings[0]


def test_a_lock_that_is_never_released_is_an_error(install):
    install("Another app is currently holding the xtables lock. Stopped waiting after 5s.")
    with pytest.raises(BlockingIOError, match="xtables lock"):
        LinuxIptables().read_chain(Family.IPV4, "nat", "OUTPUT")
