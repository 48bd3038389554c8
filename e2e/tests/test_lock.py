"""Who may keep an instance from writing the rules, and who may not."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from e2e.lab.lab import PROGRAMS
from tests.support.daemon_lab import NODE, WEB, metric, start, web

NO_CAPABILITIES = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
SQUAT = """
import os, socket, sys, time
if sys.argv[1] == "nobody":
    os.setuid(65534)
held = socket.socket(socket.AF_UNIX)
held.bind("\\0kube-proxy-py")
print("bound", flush=True)
time.sleep(600)
"""
# With this flag an instance's rules differ from another's, so that any write of its own shows.
MARKED = ["--masquerade-all"]
PLAIN_SOURCE, MARKED_SOURCE = "10.244.1.11", "192.168.0.1"
# As pods do, each instance has processes of its own.
OWN_PIDS = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
slow = pytest.mark.slow


def squat(lab, who="root"):
    prefix = NO_CAPABILITIES if who == "root" else ()
    squatter = lab.start(NODE, [*prefix, sys.executable, "-c", SQUAT, who])
    squatter.wait_for_log("bound")
    return squatter


def stand_by(lab, program="ours", mode="nftables", prefix=OWN_PIDS):
    waiting = lab.start_proxy(NODE, program, mode, MARKED, prefix=prefix)
    waiting.wait_for_log("standing by")
    return waiting


def source(lab):
    lab.settle()
    return lab.send(WEB).source


def leftovers(lab):
    dumps = (("nft", "list", "ruleset"), ("iptables-save",), ("iptables-legacy-save",))
    return [dump for dump in dumps if "lock-test" in lab.nodes[NODE].run(*dump).stdout]


@pytest.mark.parametrize("who", ["nobody", "root"])
def test_a_squatter_holds_nobody_off_and_instances_still_exclude_each_other(lab, who):
    lab.apply(*web())
    squatter = squat(lab, who)
    first = start(lab, prefix=OWN_PIDS)
    assert "tends no rules" in first.log
    stand_by(lab)
    assert source(lab) == PLAIN_SOURCE
    squatter.kill()
    assert source(lab) == PLAIN_SOURCE
    first.kill()
    assert source(lab) == MARKED_SOURCE


@pytest.mark.parametrize("mode", ["nftables", pytest.param("iptables", marks=slow)])
def test_a_squatter_that_finds_rules_in_place_delays_a_start_but_no_more(lab, mode):
    lab.apply(*web())
    start(lab, "ours", mode).stop()
    squat(lab)
    start(lab, "ours", mode, MARKED)
    assert (source(lab), leftovers(lab)) == (MARKED_SOURCE, [])


@pytest.mark.parametrize(("old", "new"), [("released", "ours"), ("ours", "released")])
def test_an_upgrade_and_a_rollback_wait_their_turn(lab, old, new):
    lab.apply(*web())
    first = start(lab, old, prefix=OWN_PIDS)
    stand_by(lab, new)
    assert (source(lab), metric(lab, "sync_proxy_rules_repairs_total")) == (PLAIN_SOURCE, 0)
    first.kill()
    assert source(lab) == MARKED_SOURCE


@pytest.mark.parametrize(
    ("mode", "legacy"),
    [
        ("iptables", False),
        pytest.param("iptables", True, marks=slow),
        pytest.param("ipvs", False, marks=[slow, pytest.mark.full_kernel]),
    ],
)
def test_the_first_release_proves_itself_by_a_repair(lab, mode, legacy):
    lab.apply(*web())
    if legacy:
        lab.nodes[NODE].run("iptables-legacy", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
    first = start(lab, "released", mode, prefix=OWN_PIDS)
    assert ('variant="legacy"' in first.log) == legacy
    second = stand_by(lab, mode=mode)
    first.wait_for_log("Repaired")
    second.wait_until(lambda: not leftovers(lab), "the test's rules to go")
    assert (source(lab), "tends no rules" in second.log) == (PLAIN_SOURCE, False)
    first.kill()
    assert source(lab) == MARKED_SOURCE


def test_clean_up_refuses_beside_the_first_release_but_not_beside_a_squatter(lab):
    command = [*PROGRAMS["ours"], "--cleanup"]
    squatter = squat(lab)
    assert lab.start(NODE, command).wait() == 0
    squatter.kill()
    lab.apply(*web())
    start(lab, "released")
    assert lab.start(NODE, command).wait() == 1
    assert source(lab) == PLAIN_SOURCE


def test_an_instance_gives_way_if_the_first_release_gets_the_name_from_a_squatter(lab):
    lab.apply(*web())
    squatter = squat(lab)
    ours = start(lab)
    released = stand_by(lab, "released")
    os.kill(ours.pid, signal.SIGSTOP)
    squatter.kill()
    released.wait_for_log("The rules are in place")
    os.kill(ours.pid, signal.SIGCONT)
    assert (ours.wait(), source(lab)) == (1, MARKED_SOURCE)
    assert "another instance" in ours.log


def test_the_lock_works_in_a_user_namespace():
    program = """
from proxy.kernel.linux import LinuxKernel
from proxy.platform.linux_lock import LinuxLock
import socket
squatter = socket.socket(socket.AF_UNIX)
squatter.bind("\\0kube-proxy-py")
first, second = LinuxLock(LinuxKernel()), LinuxLock(LinuxKernel())
assert first.acquire(0) and not second.acquire(0)
first.close()
assert second.acquire(5)
"""
    subprocess.run(["unshare", "-Urn", sys.executable, "-c", program], check=True)


def test_a_squatter_on_the_health_and_metrics_ports_stops_no_sync(lab):
    lab.apply(*web())
    with lab.nodes[NODE].entered():
        held = [socket.create_server(("", port)) for port in (10256, 10249)]
    with held[0], held[1]:
        proxy = start(lab)
        assert source(lab) == PLAIN_SOURCE
    assert "can't bind" in proxy.log
