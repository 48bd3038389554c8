"""Replacing upstream's proxy on a live node, going back, and cleaning up."""

import os
import shutil

import pytest

from e2e.lab.lab import PROGRAMS
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import wait_until
from tests.support.daemon_lab import NODE, POD, WEB, start, web

DNS = probe(POD, "10.96.0.53", 53, "UDP")
PROBES = (
    WEB,
    DNS,
    probe(POD, "fd00:10:96::10", 80),
    probe(NODE, "10.96.0.10", 80),
    probe("203.0.113.9", "192.168.0.1", 30080),
    probe("2001:db8::9", "fd00:192:168::1", 30080),
)
# The kubelet owns this chain too.
SHARED_CHAIN = "KUBE-FIREWALL"


@pytest.fixture
def lab(lab):
    dns = service("dns", "10.96.0.53", port=53, protocol="UDP")
    lab.apply(*web(), dns, endpoint_slice("dns", [endpoint("10.244.2.12")], protocol="UDP"))
    return lab


def iptables_leftovers(lab):
    saved = "".join(
        lab.nodes[NODE].run(tool).stdout for tool in ("iptables-save", "ip6tables-save")
    )
    return [line for line in saved.splitlines() if "KUBE-" in line and SHARED_CHAIN not in line]


def has_proxy_table(lab):
    return "kube-proxy" in lab.nodes[NODE].run("nft", "list", "tables").stdout


def assert_cleans_up(lab):
    assert has_proxy_table(lab) or iptables_leftovers(lab)
    cleanup = lab.start(NODE, [*PROGRAMS["ours"], "--cleanup"])
    assert (cleanup.wait(), cleanup.log) == (0, "")
    assert not has_proxy_table(lab)
    assert iptables_leftovers(lab) == []
    assert lab.send(WEB).verdict == "unreachable"


@pytest.mark.parametrize("old_mode", ["nftables", "iptables"])
def test_no_connection_fails_across_takeover_kill_restart_and_rollback(lab, old_mode):
    upstream = start(lab, "upstream", old_mode)
    with lab.stream(*PROBES) as stream, lab.flow(WEB) as connection, lab.flow(DNS) as flow:

        def check():
            lab.settle()
            stream.wait_for(5 * len(PROBES))
            assert stream.failures == []
            assert connection.ask().verdict == flow.ask().verdict == "delivered"

        check()
        upstream.stop()
        ours = lab.start_proxy(NODE)
        check()
        wait_until(lambda: not iptables_leftovers(lab), "the old rules to go")
        check()
        ours.kill()
        ours.start()
        check()
        assert ours.stop() == 0
        stream.wait_for(5 * len(PROBES))
        upstream = lab.start_proxy(NODE, "upstream", "nftables")
        check()
    assert [line for line in ours.log.splitlines() if not line.startswith("I")] == []
    assert "nftables sync failed" not in upstream.log
    upstream.stop()
    assert_cleans_up(lab)


def test_changes_do_not_wait_for_the_clean_up(lab, tmp_path):
    """Beside a program that keeps committing, iptables-nft may take as long as this one."""
    slow, go = tmp_path / "iptables-nft", tmp_path / "go"
    wait = f"for n in $(seq 600); do [ -e {go} ] && break; sleep 0.2; done"
    slow.write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("iptables-nft")} "$@"\n')
    slow.chmod(0o755)
    proxy = start(lab, prefix=("env", f"PATH={tmp_path}:{os.environ['PATH']}"))
    lab.settle()
    assert "Finished cleaning up" not in proxy.log
    go.touch()
    proxy.wait_for_log("Finished cleaning up")


@pytest.mark.parametrize(
    ("program", "mode"), [("ours", "nftables"), ("ours", "iptables"), ("upstream", "iptables")]
)
def test_clean_up_removes_what_a_proxy_left(lab, program, mode):
    start(lab, program, mode).stop()
    assert lab.send(WEB).verdict == "delivered"
    assert_cleans_up(lab)
