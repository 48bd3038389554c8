import errno
import logging
from itertools import pairwise

import pytest
from msgspec.structs import replace

from fakes.faults import refusal
from proxy.backends import load_mode
from proxy.kernel.nftables.api import AddTable, DeleteTable, TableId
from proxy.net import Family, parse_address
from tests.support.configs import options
from tests.support.loop_rig import LoopRig
from tests.support.planning import HERE, endpoint, endpoints, service, service_cidr

TABLE = TableId(Family.IPV4, "kube-proxy")
WEB = service("web", "10.96.0.10", "fd00:10:96::10")


def web_at(host):
    return endpoints("web", f"10.244.2.{host}")


def syncs(rig, family=Family.IPV4):
    return [(time, result) for time, result in rig.syncs if result.plan.node.family is family]


def timeline(rig, family=Family.IPV4):
    return [
        (time, ("full" if result.is_full else "partial") + (" failed" if result.error else ""))
        for time, result in syncs(rig, family)
    ]


def settled(rig):
    """Past its first sync and the rest that follows, at time 10."""
    rig.deliver(WEB, web_at(1))
    rig.run_for(10)
    rig.syncs.clear()
    return rig


@pytest.fixture
def rig():
    return settled(LoopRig())


def flush(rig):
    rig.kernel.nftables.commit_as_another_program(TABLE, [DeleteTable()])


class ScriptedBackend:
    """Fails the calls named in `broken`, and checks that only `reconcile` follows a failure."""

    def __init__(self, clock):
        self.broken = set()
        self.seconds = 0
        self.tidied_at = []
        self._clock = clock
        self._knows_kernel = False

    def _call(self, name):
        assert self._knows_kernel or name == "reconcile"
        self._knows_kernel = name not in self.broken
        if name in self.broken:
            raise refusal(errno.ENOMEM, name)
        return False

    def reconcile(self, plan):
        return self._call("reconcile")

    def apply(self, plan, changed):
        self._clock.advance(self.seconds)
        self._call("apply")

    def take_udp_frontends(self):
        return ()

    def has_drifted(self):
        return self._call("has_drifted")

    def tidy(self):
        self.tidied_at.append(self._clock.now)
        self._call("tidy")
        return []

    def statistics(self):
        return {}


def scripted_rig(*flags, is_paced=False):
    backends = {}

    def create(kernel, family, settings):
        return backends.setdefault(family, ScriptedBackend(kernel.clock))

    rig = LoopRig(*flags, mode=replace(load_mode("nftables"), create=create), is_paced=is_paced)
    return rig, backends[Family.IPV4]


@pytest.mark.parametrize("last", ["add_services", "add_slices", "add_service_cidrs"])
def test_nothing_is_written_until_every_first_list_is_in(last):
    rig = LoopRig()
    for kind in {"add_services", "add_slices", "add_service_cidrs"} - {last}:
        getattr(rig.pending, kind)({})
    rig.pending.set_node(replace(HERE, zone="b"))
    rig.run_for(4000)
    rig.loop.step()
    assert (rig.kernel.nftables.generation, rig.loop.has_synced) == (0, False)
    getattr(rig.pending, last)({})
    rig.run_for(0)
    assert timeline(rig) == timeline(rig, Family.IPV6) == [(4000, "full")]
    assert rig.loop.has_synced


def test_a_change_syncs_at_once_and_those_that_follow_merge_into_one(rig):
    for host in (2, 3, 4, 5):
        rig.deliver(web_at(host))
        rig.run_for(0.125)
    rig.run_for(5)
    assert timeline(rig) == [(10, "partial"), (11, "partial")]
    [pool] = rig.planner.plans[Family.IPV4].services["ns/web"].ports[0].cluster_pool
    assert pool.address == parse_address("10.244.2.5")


@pytest.mark.parametrize(
    ("flags", "cost", "syncs_a_second"),
    [
        ((), 0.001, 20),
        ((), 0.02, 5),
        ((), 0.25, 0.8),
        (("--iptables-min-sync-period=1s",), 0.001, 1),
        (("--iptables-min-sync-period=0s",), 0.02, 1 / 0.07),
    ],
)
def test_syncs_are_paced_by_their_cost_unless_a_period_is_set(flags, cost, syncs_a_second):
    rig, backend = scripted_rig(*flags, is_paced=True)
    settled(rig)
    backend.seconds = cost
    for number in range(1000):
        rig.deliver(web_at(2 + number % 200))
        rig.run_for(0.05)
    assert len(timeline(rig)) / (rig.clock.now - 10) == pytest.approx(syncs_a_second, rel=0.05)


@pytest.mark.parametrize("mode", ["iptables", "nftables", "ipvs"])
@pytest.mark.parametrize(("period", "is_given"), [("0s", False), ("null", False), ("1s", True)])
def test_kubeadms_zero_sets_no_period(tmp_path, mode, period, is_given):
    header = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration"
    path = tmp_path / "config"
    path.write_text(f"{header}\nmode: {mode}\n{mode}: {{minSyncPeriod: {period}}}")
    assert options(f"--config={path}").is_min_sync_given is is_given
    assert not options(f"--proxy-mode={mode}").is_min_sync_given


def test_the_rest_is_counted_from_the_end_of_a_sync():
    rig, backend = scripted_rig()
    settled(rig)
    backend.seconds = 3
    rig.deliver(web_at(2))
    rig.deliver(web_at(3))
    rig.run_for(10)
    assert timeline(rig) == [(13, "partial"), (17, "partial")]


def test_news_that_alters_no_rule_writes_nothing_and_delays_nothing(rig):
    generation = rig.kernel.nftables.generation
    rig.deliver(web_at(1))
    assert rig.kernel.nftables.generation == generation
    rig.deliver(web_at(2))
    assert rig.kernel.nftables.generation == generation + 1


def test_an_idle_proxy_resyncs_hourly_however_often_it_syncs_in_part(rig):
    rig.run_for(1000)
    rig.deliver(web_at(2))
    rig.run_for(6500)
    assert timeline(rig) == [(1010, "partial"), (3600, "full"), (7200, "full")]
    assert not any(result.is_repair for _, result in rig.syncs)


def test_a_failed_sync_is_retried_in_full_at_a_fixed_interval_with_its_keys():
    rig, backend = scripted_rig()
    settled(rig)
    backend.broken = {"apply", "reconcile"}
    rig.deliver(web_at(2))
    rig.run_for(12)
    backend.broken = set()
    rig.run_for(100)
    failures = [(10, "partial failed"), *((time, "full failed") for time in (10, 15, 20))]
    assert timeline(rig) == [*failures, (25, "full")]
    assert syncs(rig)[-1][1].changed == {"ns/web"}


def test_a_change_brings_the_retry_forward_and_the_other_family_is_not_held_up():
    rig, backend = scripted_rig()
    backend.broken = {"reconcile"}
    rig.deliver(WEB)
    assert not rig.loop.has_synced
    rig.run_for(2)
    backend.broken = set()
    rig.deliver(service("db", "10.96.0.11"))
    rig.run_for(100)
    assert timeline(rig) == [(0, "full failed"), (2, "full")]
    assert timeline(rig, Family.IPV6) == [(0, "full"), (2, "partial")]
    assert syncs(rig)[-1][1].changed == {"ns/web", "ns/db"}


@pytest.mark.parametrize(("call", "retry_at"), [("has_drifted", 15.5), ("tidy", 35)])
def test_any_failed_call_is_followed_by_a_full_sync(call, retry_at):
    rig, backend = scripted_rig()
    settled(rig)
    backend.broken = {call}
    rig.run_for(retry_at - 10)
    assert timeline(rig) == [(retry_at, "full")]


def test_tidying_is_done_every_sync_period():
    rig, backend = scripted_rig("--iptables-sync-period=20s")
    settled(rig).run_for(55)
    assert backend.tidied_at == [20, 40, 60]


def test_a_new_host_address_is_noticed_within_a_sync_period():
    rig = settled(LoopRig("--nodeport-addresses=198.51.100.0/24"))
    rig.kernel.links.add_interface("eth1", [address := parse_address("198.51.100.1")])
    rig.run_for(100)
    assert timeline(rig) == [(30, "partial")]
    assert rig.planner.plans[Family.IPV4].node.node_port_addresses == (address,)


def test_a_new_zone_or_service_cidr_is_programmed(rig):
    hinted = (endpoint(f"10.244.2.{n}", zones=[f"zone-{zone}"]) for n, zone in enumerate("ab", 1))
    rig.deliver(endpoints("web", *hinted))
    generation = rig.kernel.nftables.generation
    rig.pending.set_node(replace(HERE, zone="zone-b"))
    rig.run_for(5)
    [chosen] = rig.planner.plans[Family.IPV4].services["ns/web"].ports[0].cluster_pool
    assert chosen.address == parse_address("10.244.2.2")
    rig.deliver(service_cidr("10.96.0.0/12"))
    assert rig.kernel.nftables.generation == generation + 2


def test_a_flush_is_repaired_at_the_next_check_even_during_a_long_rest():
    rig = settled(LoopRig("--iptables-min-sync-period=30s"))
    before = rig.kernel.nftables.tables[TABLE]
    flush(rig)
    rig.run_for(5)
    assert rig.kernel.nftables.tables[TABLE] == before
    assert [(time, result.is_repair) for time, result in rig.syncs] == [(10.5, True)]


def test_a_change_that_meets_flushed_rules_restores_them_at_once(rig):
    flush(rig)
    rig.deliver(web_at(2))
    assert timeline(rig) == [(10, "partial failed"), (10, "full")]
    assert rig.syncs[-1][1].is_repair


def test_the_hourly_resync_repairs_what_went_unnoticed(rig):
    rig.kernel.nftables.commit(TABLE, [DeleteTable()])
    rig.run_for(3600)
    assert [(time, result.is_repair) for time, result in syncs(rig)] == [(3600.375, True)]


def test_a_false_alarm_is_no_repair(rig):
    rig.kernel.nftables.commit_as_another_program(TABLE, [AddTable()])
    rig.clock.advance(0.5)
    rig.deliver(web_at(2))
    assert timeline(rig) == [(10.5, "partial"), (10.5, "full")]
    assert not any(result.is_repair for _, result in rig.syncs)


def test_endless_false_alarms_leave_most_of_the_time_to_changes():
    rig, backend = scripted_rig()
    settled(rig)
    backend.has_drifted = lambda: True
    backend.reconcile = lambda plan: bool(rig.clock.advance(2))
    rig.run_for(30)
    assert timeline(rig) == [(time, "full") for time in (12.5, 20.5, 28.5, 36.5)]


def test_repairs_that_keep_recurring_back_off_and_then_recover(rig):
    for _ in range(500):
        if TABLE in rig.kernel.nftables.tables:
            flush(rig)
        rig.run_for(0.25)
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(rig.syncs)]
    assert gaps == [0.5, 0.5, 0.5, 1, 2, 4, 8, 16, 30, 30, 30]
    rig.run_for(150)
    for _ in range(2):
        flush(rig)
        rig.run_for(0.5)
        assert TABLE in rig.kernel.nftables.tables


def test_a_problem_is_logged_once_and_only_a_conflict_is_an_event(rig, caplog):
    rivals = [
        service(name, f"10.96.1.{n}", externalIPs=["198.51.100.1"]) for n, name in enumerate("ab")
    ]
    for _ in range(2):
        rig.deliver(*rivals, service("odd", "10.96.0.12", externalIPs=["nowhere"]))
        rig.run_for(5)
    logged = [(record.levelno, record.object) for record in caplog.records]
    assert logged == [(logging.WARNING, "ns/b"), (logging.WARNING, "ns/odd")]
    assert [(event.key, event.reason) for event in rig.events] == [("ns/b", "AddressConflict")]


def test_trigger_times_are_reported_once_by_their_family_when_it_succeeds(monkeypatch):
    rig, backend = scripted_rig()
    settled(rig)
    reported = []

    def sync_succeeded(plan, changed, trigger_times, **_):
        reported.extend((rig.clock.now, plan.node.family, time) for time in trigger_times)

    monkeypatch.setattr(rig.status, "sync_succeeded", sync_succeeded)
    changed = web_at(2)
    annotations = replace(changed.metadata.annotations, trigger_time="noon")
    backend.broken = {"apply", "reconcile"}
    rig.deliver(replace(changed, metadata=replace(changed.metadata, annotations=annotations)))
    backend.broken = set()
    rig.run_for(10)
    rig.deliver(web_at(3))
    assert reported == [(15, Family.IPV4, "noon")]


def test_a_steady_stream_of_changes_does_not_hide_a_flush():
    rig = settled(LoopRig("--iptables-min-sync-period=0s"))
    flush(rig)
    for n in range(1, 4):
        rig.clock.advance(0.25)
        rig.pending.add_services({f"ns/s{n}": service(f"s{n}", f"fd00:10:96::1:{n}")})
        rig.loop.step()
    assert TABLE in rig.kernel.nftables.tables


def test_changes_to_one_family_do_not_wait_for_retries_of_the_other():
    rig, backend = scripted_rig()
    backend.broken = {"reconcile"}
    for n in range(1, 5):
        rig.deliver(service(f"s{n}", f"fd00:10:96::1:{n}"))
        rig.run_for(1.5)
    assert timeline(rig) == [(0, "full failed"), (5, "full failed")]
    assert len(timeline(rig, Family.IPV6)) == 4
