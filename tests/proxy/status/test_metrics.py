import gc
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.samples import Sample

from proxy.net import Family
from proxy.status.exposition import metrics_page
from proxy.status.tally import Tally
from tests.support.planning import endpoint, endpoints, service

RULES = "sync_proxy_rules_"


def test_syncs_are_timed_by_kind_in_cumulative_buckets(node):
    node.sync(is_full=True)
    node.sync()
    metrics = node.metrics()
    buckets = [
        metrics[RULES + "duration_seconds_bucket", "IPv4", le] for le in ("0.002", "0.004", "+Inf")
    ]
    assert buckets == [0, 2, 2]
    assert metrics[RULES + "duration_seconds_sum", "IPv4"] == pytest.approx(0.006)
    for kind in ("full", "partial"):
        assert metrics[f"sync_{kind}_proxy_rules_duration_seconds_count", "IPv4"] == 1


def test_no_time_of_last_sync_is_given_before_one_succeeds(node):
    node.fail()
    assert (RULES + "last_timestamp_seconds", "IPv4") not in node.metrics()
    node.sync()
    assert node.metrics()[RULES + "last_timestamp_seconds", "IPv4"] > 1e9


def test_changes_are_pending_until_they_are_taken(node):
    names = [
        f"{RULES}{kind}_changes_{end}"
        for end in ("pending", "total")
        for kind in ("service", "endpoint")
    ]
    node.status.count_changes(services=2, slices=3)
    assert [node.metrics()[name,] for name in names] == [2, 3, 2, 3]
    node.sync()
    assert [node.metrics()[name,] for name in names] == [0, 0, 2, 3]


def test_programming_latency_ignores_malformed_times_and_those_before_start(node):
    now = datetime.now(UTC)
    times = [now.isoformat(), (now - timedelta(hours=1)).isoformat(), "soon", "", "0001-01-01"]
    node.sync(trigger_times=times)
    metrics = node.metrics()
    assert metrics["network_programming_duration_seconds_count", "IPv4"] == 1
    assert metrics["network_programming_duration_seconds_bucket", "IPv4", "300"] == 1


def test_ports_with_endpoints_only_elsewhere_are_counted_by_policy(node):
    def counts():
        metrics, name = node.metrics(), RULES + "no_local_endpoints_total"
        return metrics[name, "IPv4", "internal"], metrics[name, "IPv4", "external"]

    local = {"internalTrafficPolicy": "Local", "externalTrafficPolicy": "Local"}
    both = service("both", "10.96.0.1", ingress=["203.0.113.1", "203.0.113.2"], **local)
    inner = service("inner", "10.96.0.2", internalTrafficPolicy="Local")
    node.sync(both, inner)
    assert counts() == (0, 0)
    node.sync(endpoints("both", "10.244.2.1"), endpoints("inner", "10.244.2.2"))
    assert counts() == (2, 1)
    node.sync(endpoints("both", endpoint("10.244.1.1", "here")))
    assert counts() == (1, 0)
    node.sync(deleted=[inner])
    assert counts() == (0, 0)


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("nftables", {"nftables_sync"}),
        ("iptables", {"iptables_restore", "iptables_partial_restore"}),
        ("ipvs", {"iptables_restore"}),
    ],
)
def test_a_failure_is_counted_under_the_modes_own_names(make_node, mode, names):
    node = make_node(f"--proxy-mode={mode}")
    node.fail()
    counted = {name for (name, *_), value in node.metrics().items() if "failures" in name and value}
    assert counted == {f"{RULES}{name}_failures_total" for name in names}


def test_a_backends_figures_are_read_at_each_scrape(make_node):
    node = make_node("--proxy-mode=iptables", families=tuple(Family))
    dropped = "iptables_ct_state_invalid_dropped_packets_total"
    figures = {(RULES + "iptables_total", "nat"): 7, (dropped, ""): 0}
    node.sync(statistics=figures.copy)
    figures[dropped, ""] = 2
    metrics = node.metrics()
    assert (metrics[RULES + "iptables_total", "IPv6", "nat"], metrics[dropped,]) == (7, 2)


def test_repairs_conntrack_passes_and_api_requests_are_counted(node):
    node.status.count_repair(Family.IPV4)
    node.status.conntrack_pass(Family.IPV4, 0.5, deleted=9)
    node.status.api_request("GET", 'a"\n:1', None, 0.1)
    metrics = node.metrics()
    assert metrics[RULES + "repairs_total", "IPv4"] == 1
    assert metrics["conntrack_reconciler_deleted_entries_total", "IPv4"] == 9
    assert metrics["conntrack_reconciler_sync_duration_seconds_sum", "IPv4"] == 0.5
    assert metrics["rest_client_requests_total", "<error>", 'a"\n:1', "GET"] == 1


def test_a_sync_looks_only_at_the_services_that_changed(node):
    class LookupsOnly:
        def __init__(self, services):
            self.get = services.get

    node.sync(service("a", "10.96.0.1"), service("b", "10.96.0.2"))
    plan = node.planner.plans[Family.IPV4]
    plan.services = LookupsOnly(plan.services)
    node.status.sync_succeeded(plan, ["ns/a"], seconds=0, is_full=False)
    assert node.get(node.metrics_port, "/debug/services/ns/a").status == 200


def test_start_up_does_without_the_slow_imports():
    slow = {"prometheus_client", "asyncio", "http.server", "yaml"}
    code = "import sys, proxy.status.status, proxy.config.startup; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "proxy.status.server" in loaded
    assert slow.isdisjoint(loaded)


def test_a_scrape_is_freed_without_the_garbage_collector():
    def samples_held():
        return sum(type(each) is Sample for each in gc.get_objects())

    tally = Tally("nftables", Family)
    gc.disable()
    try:
        before = samples_held()
        metrics_page(tally, {})
        assert samples_held() == before
    finally:
        gc.enable()
