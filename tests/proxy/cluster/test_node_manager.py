from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from proxy.cluster.node_manager import NodeManager
from proxy.cluster.objects import ZONE_LABEL, Node
from proxy.net import format_address, parse_address


def node(ips=("192.0.2.1",), cidrs=("10.244.1.0/24",), zone="a", taint="other", **metadata):
    document = {
        "metadata": {"name": "n", "labels": {ZONE_LABEL: zone}, **metadata},
        "spec": {"podCIDRs": cidrs, "taints": [{"key": taint}]},
        "status": {"addresses": [{"type": "InternalIP", "address": ip} for ip in ips]},
    }
    return {"n": msgspec.convert(document, Node)}


def words(facts):
    return " ".join([facts.zone, *map(format_address, facts.ips)])


def manager_of(first_list, needs_pod_cidrs=False, bind_address="::"):
    heard = []
    manager = NodeManager("n", needs_pod_cidrs, heard.append, parse_address(bind_address))
    manager.subscribe(lambda facts: heard.append(words(facts)), on_eligibility=lambda _: None)
    manager.deliver(first_list)
    return manager, heard


@pytest.mark.parametrize(
    ("change", "needs_pod_cidrs", "expected"),
    [
        (node(resourceVersion="9", taint="new"), True, []),
        (node(zone="b"), False, ["b 192.0.2.1"]),
        (node(cidrs=["10.244.2.0/24"]), False, []),
        (
            node(cidrs=["10.244.2.0/24"]),
            True,
            ["the node's podCIDRs changed from [10.244.1.0/24] to [10.244.2.0/24]"],
        ),
        (node(["192.0.2.2"]), False, ["the node's IPs changed from [192.0.2.1] to [192.0.2.2]"]),
        (node(["192.0.2.1", "192.0.2.2"]), False, []),
        (node(["192.0.2.2", "192.0.2.1"]), False, []),
        (node(["2001:db8::1", "192.0.2.1"]), False, ["a 192.0.2.1 2001:db8::1"]),
        (node(ips=[], zone="b"), False, ["b 192.0.2.1"]),
        ({"n": None}, False, ["the Node was deleted"]),
    ],
)
def test_what_a_change_leads_to(change, needs_pod_cidrs, expected):
    manager, heard = manager_of(node(), needs_pod_cidrs)
    manager.settle()
    manager.deliver(change)
    assert heard == expected


@pytest.mark.parametrize(
    ("bind_address", "ips", "exits"),
    [
        ("::", "192.0.2.1 2001:db8::1", True),
        ("192.0.2.9", "192.0.2.9 2001:db8::1", False),
        ("2001:db8::9", "2001:db8::9 192.0.2.1", True),
    ],
)
def test_a_specific_bind_address_stands_in_for_its_familys_ip(bind_address, ips, exits):
    manager, heard = manager_of(node(["192.0.2.1", "2001:db8::1"]), bind_address=bind_address)
    assert words(manager.settle()) == f"a {ips}"
    manager.deliver(node(["2001:db8::1", "192.0.2.1"]))
    assert not heard
    manager.deliver(node(["192.0.2.2", "2001:db8::1"]))
    assert ["IPs changed" in each for each in heard] == [True] * exits


def test_a_zone_is_passed_on_once_for_each_change():
    manager, heard = manager_of(node())
    manager.settle()
    for zone in "bba":
        manager.deliver(node(zone=zone))
    assert heard == ["b 192.0.2.1", "a 192.0.2.1"]


def test_start_up_waits_for_ips_and_pod_cidrs():
    manager, heard = manager_of({}, needs_pod_cidrs=True)
    with ThreadPoolExecutor(1) as thread:
        facts = thread.submit(manager.settle)
        for change in (node(ips=[], cidrs=[]), node(cidrs=[]), node()):
            assert not facts.done()
            manager.deliver(change)
    assert facts.result().ips == (parse_address("192.0.2.1"),)
    assert facts.result().pod_cidrs
    assert not heard


def test_without_a_node_it_carries_on_until_one_appears():
    manager, heard = manager_of({})
    assert manager.settle(ip_seconds=0).ips == ()
    manager.deliver(node())
    assert heard == ["a 192.0.2.1"]


def test_pod_cidrs_that_never_come_are_fatal_when_needed():
    manager, _ = manager_of(node(cidrs=[]), needs_pod_cidrs=True)
    with pytest.raises(TimeoutError, match=r"Node n has no spec\.podCIDRs"):
        manager.settle(pod_cidr_seconds=0)


@pytest.mark.parametrize(
    ("listed", "is_eligible"),
    [
        (node(), True),
        ({"n": None}, False),
        (node(taint="ToBeDeletedByClusterAutoscaler"), False),
        (node(deletionTimestamp="2025-01-01T00:00:00Z"), False),
    ],
)
def test_eligibility(listed, is_eligible):
    (manager, _), verdicts = manager_of(node()), []
    manager.subscribe(lambda _: None, verdicts.append)
    manager.deliver(listed)
    assert verdicts == [True, is_eligible]
