"""Nodes that make a proxy's life hard: a user namespace, a flood of clients, a busy neighbour."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from proxy.backends import load_mode
from proxy.backends.nftables import affinity
from proxy.kernel.linux import LinuxKernel
from proxy.kernel.nftables.api import AddChain, AddTable, DeleteChain, TableId
from proxy.net import Family
from proxy.plan import service_planner
from tests.support.kernel_state import kernel_state
from tests.support.lone_node import LoneNode, client_address, sticky
from tests.support.planning import endpoints, every_feature, planner, service

pytestmark = pytest.mark.root
in_both_modes = pytest.mark.parametrize("mode", ["nftables", "iptables"])


def in_a_user_namespace(function, *arguments):
    script = f"from tests.contracts.test_hard_nodes import *; {function.__name__}(*{arguments})"
    command = ["unshare", "-Urn", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def keep_clients_with_their_endpoints(mode):
    node = LoneNode(mode)
    node.rig.deliver(*every_feature(), *sticky("cart", "10.96.1.1"))
    assert [result.error for _, result in node.rig.syncs] == [None, None]
    met = [node.endpoints_met(client, "10.96.1.1") for client in range(20)]
    assert {len(each) for each in met} == {1}
    assert len(set().union(*met)) > 1
    assert node.rig.events == []


@in_both_modes
def test_affinity_works_in_a_user_namespace(mode):
    in_a_user_namespace(keep_clients_with_their_endpoints, mode)


def leave_out_the_service_that_no_commit_can_hold(mode):
    service_planner.MAX_PINNED_ENDPOINTS = 60_000
    ports = [{"name": f"p{n}", "port": 1000 + n} for n in range(60)]
    pods = [f"10.245.{n // 250}.{1 + n % 250}" for n in range(1000)]
    big = service("big", "10.96.1.2", ports=ports, sessionAffinity="ClientIP")
    node = LoneNode(mode)
    node.rig.deliver(*sticky("cart", "10.96.1.1"), big, endpoints("big", *pods, ports=ports))
    assert node.events("RulesRefused") == ["ns/big"], node.rig.syncs[0][1].error
    assert len(node.endpoints_met(0, "10.96.1.1")) == 1


@in_both_modes
@pytest.mark.slow
def test_a_service_that_linux_refuses_is_left_out(mode):
    """A user namespace can't enlarge its netlink buffer past net.core.wmem_max."""
    in_a_user_namespace(leave_out_the_service_that_no_commit_can_hold, mode)


@in_both_modes
def test_a_rehearsal_of_every_feature_passes_and_leaves_nothing(linux, mode):
    before = kernel_state(linux, mode)
    for plan in planner(*every_feature()).plans.values():
        load_mode(mode).rehearse(linux, plan)
    assert kernel_state(linux, mode) == before
    assert b"rehears" not in subprocess.check_output(["nft", "list", "ruleset"]).lower()


@pytest.mark.parametrize("limit", [64, pytest.param(affinity.MAX_PINS, marks=pytest.mark.slow)])
def test_one_services_clients_take_no_pins_from_another(linux, monkeypatch, limit):
    monkeypatch.setattr(affinity, "MAX_PINS", limit)
    node = LoneNode("nftables")
    udp = [{"name": "", "protocol": "UDP", "port": 53}]
    flooded = service("dns", "10.96.1.9", ports=udp, sessionAffinity="ClientIP")
    node.rig.deliver(*sticky("cart", "10.96.1.1"), flooded, endpoints("dns", "10.9.9.9", ports=udp))
    # Dropping what was translated keeps the flood out of the machine's table of flows.
    sink = "add table ip sink; add chain ip sink out { type filter hook postrouting priority 0; }"
    subprocess.run(["nft", f"{sink}; add rule ip sink out ip daddr 10.9.9.9 counter drop"])
    clients = limit * 21 // 20
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for client in range(clients):
            source = bytes(4) + socket.inet_aton(client_address(client)) + bytes(4)
            with suppress(PermissionError):
                sender.sendmsg([b""], [(socket.IPPROTO_IP, 8, source)], 0, ("10.96.1.9", 53))
    assert f"packets {clients} " in subprocess.getoutput("nft list table ip sink")
    assert {len(node.endpoints_met(client, "10.96.1.1")) for client in range(5)} == {1}
    node.rig.run_for(90)
    assert node.events("AffinityFull") == ["ns/dns"]


@contextmanager
def a_busy_neighbour():
    """It has 10,000 chains, and commits up to 60 times a second."""
    table, nftables, stop = TableId(Family.IPV4, "other"), LinuxKernel().nftables, threading.Event()
    nftables.commit(table, [AddTable(), *(AddChain(f"c{n}") for n in range(10_000))])

    def churn():
        deadline = time.monotonic() + 120
        while not stop.wait(1 / 60) and time.monotonic() < deadline:
            nftables.commit(table, [DeleteChain("c0"), AddChain("c0")])

    neighbour = threading.Thread(target=churn)
    neighbour.start()
    try:
        yield
        assert neighbour.is_alive()
    finally:
        stop.set()
        neighbour.join()


@in_both_modes
def test_a_start_and_a_restart_finish_beside_a_busy_neighbour(linux, mode):
    node = LoneNode(mode)
    with a_busy_neighbour():
        for is_first in (True, False):
            node.rig.deliver(*every_feature(), *sticky("cart", "10.96.1.1"))
            results = [(result.error, result.differed) for _, result in node.rig.syncs]
            assert results == [(None, is_first)] * 2
            assert len(node.endpoints_met(0, "10.96.1.1")) == 1
            node.restart()
