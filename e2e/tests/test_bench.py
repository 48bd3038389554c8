"""The benchmark measures what it says. No figure is judged here."""

import os
import signal
import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from e2e.bench.comparison import compare
from e2e.bench.flows import compare_flows
from e2e.bench.loads import NODE, Load, Workload
from e2e.bench.node import FreshNode
from e2e.bench.stopwatch import Stopwatch
from e2e.bench.trial import Limits, Trial
from e2e.lab import lab


@pytest.fixture
def workload(control_plane, monkeypatch):
    monkeypatch.setattr("e2e.bench.latency._KNOCKS_PER_ROUND", 20)
    monkeypatch.setattr("e2e.bench.meter._MACHINE_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("e2e.bench.kernel_memory._MOST_READINGS", 1)
    monkeypatch.setattr("e2e.bench.loads._HUGE_SIZE", 101)
    workload = Workload(Load.parse("mixed-20x2"))
    control_plane.api.apply(*workload.documents)
    return workload


def limits(cap):
    return Limits(
        starts=1,
        start_budget_seconds=0,
        changes=1,
        change_budget_seconds=0,
        churn_seconds=0.2,
        cap_seconds=cap,
    )


def test_every_kind_of_change_is_seen_to_arrive(control_plane, workload, tmp_path):
    dump = tmp_path / "dump"
    (measures,) = compare(
        control_plane, workload, "nftables", ["ours"], limits(60), [("ours", dump)]
    ).measures.values()
    changes = {"replace_endpoint_ms", "scale_ms", "add_service_ms", "churn_lag_ms"}
    assert measures.keys() >= {"start_s", "first_packet_p99_us", "memory_mb", *changes}
    assert measures.keys() >= {"replace_udp_ms", "replace_pinned_ms", "replace_100_of_1000_ms"}
    assert 0 < measures["net_scale_ms"].median < measures["scale_ms"].median
    assert measures.keys() >= {"kernel_memory_mb", "start_memory_mb"}
    assert measures.keys() >= {"replace_in_audit_ms", "audit_s", "memory_in_audit_mb"}
    assert measures.keys() >= {"scrape_s", "counted_over_uncounted", "guarded_over_plain"}
    assert 0 < measures["syn_p50_us"].median < measures["first_packet_p50_us"].median
    assert not any(each.is_bound for each in measures.values())
    assert "default/service-11" in dump.read_text()


def test_the_floor_follows_each_replacement(control_plane, workload):
    three = replace(limits(10), changes=3, change_budget_seconds=60, is_brief=True)
    found = compare(control_plane, workload, "nftables", ["floor"], three).measures["floor"]
    assert len(found["net_replace_endpoint_ms"].samples) == 3
    assert not any(each.is_bound for each in found.values())


def test_a_late_reply_gives_a_proxy_no_head_start(control_plane, workload, monkeypatch):
    # Here nothing but the event itself may count as the arrival.
    monkeypatch.setattr("e2e.bench.stopwatch._NEWS_PATIENCE_SECONDS", 60)
    with closing(FreshNode(control_plane)) as node:
        node.lab.start_proxies()
        document = workload.changeable[0][1] | {"endpoints": []}
        has_arrived = threading.Event()

        def write_and_reply_after_arrival():
            control_plane.api.apply(document)
            assert has_arrived.wait(60)
            time.sleep(0.05)

        with closing(Stopwatch(node.lab.nodes[NODE])) as stopwatch:
            found = stopwatch.time("change", write_and_reply_after_arrival, has_arrived.set)
    assert 0 < found["net_change"] < found["change"]


def test_a_proxy_that_misses_a_change_gets_only_a_bound(control_plane, workload, monkeypatch):
    def stop_the_proxy(trial):
        os.kill(trial._proxy.pid, signal.SIGSTOP)
        trial._limits = limits(0.3)

    monkeypatch.setattr(Trial, "_rest", stop_the_proxy)
    found = compare(control_plane, workload, "nftables", ["ours"], limits(60)).measures["ours"]
    assert str(found["replace_endpoint_ms"]) == "> 300"
    assert found["first_packets_lost"].median == 0


def test_a_proxy_that_writes_no_rules_gets_only_a_bound(control_plane, workload, monkeypatch):
    monkeypatch.setitem(lab.PROGRAMS, "idle", ("sh", "-c", "exec sleep 60"))
    (measures,) = compare(
        control_plane, workload, "nftables", ["idle"], limits(0.3)
    ).measures.values()
    assert {name: str(each) for name, each in measures.items()} == {"start_s": "> 0.3"}


@pytest.mark.slow
def test_changes_among_flows_are_measured_in_both_families(control_plane):
    found = compare_flows(control_plane, "nftables", ["ours"], flows=100, changes=1)
    assert list(found.measures["ours"]) == [
        f"{family}_change_{count}_cpu_s" for family in ("ipv4", "ipv6") for count in (1, 12)
    ]
