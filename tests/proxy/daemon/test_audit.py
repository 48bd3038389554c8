"""The hourly audit finds what a full sync would, in every mode, and holds up no change."""

import itertools

import pytest

from proxy.backends import load_mode, mode_names
from proxy.backends.nftables.sets import HAIRPINS, TABLE_NAME
from proxy.daemon.audit import Reader
from proxy.kernel.iptables.api import NAT, SetChain
from proxy.kernel.ipvs.api import Change, Verb
from proxy.kernel.nftables.api import AddElements, TableId
from proxy.net import Family
from tests.support.kernel_state import kernel_state
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, every_feature, service
from tests.support.vandals import VANDALS

pytestmark = pytest.mark.parametrize("mode", mode_names())


class AuditRig(LoopRig):
    """Just short of the first audit, whose readings wait in `readings`. No drift is noticed."""

    def __init__(self, mode, monkeypatch):
        super().__init__(f"--proxy-mode={mode}", "--iptables-min-sync-period=0s")
        self.readings, self.reconciled = [], []
        self._hosts = itertools.count(2)
        self.deliver(*every_feature(), service("busy", "10.96.9.9"), self._pods(1))
        backend = type(load_mode(mode).create(self.kernel, Family.IPV4, self.settings))
        reconcile = backend.reconcile

        def note_and_reconcile(backend, plan):
            self.reconciled.append(plan.node.family)
            return reconcile(backend, plan)

        monkeypatch.setattr(backend, "reconcile", note_and_reconcile)
        monkeypatch.setattr(backend, "has_drifted", lambda _: False)
        self.clock.advance(3599)
        self.run_for(0)
        self.syncs.clear()

    def read_aside(self, reading):
        self.readings.append(reading)

    def audit(self, before_each_reading=lambda: None):
        self.run_for(1)
        while self.readings:
            before_each_reading()
            self.readings.pop(0).take(self.kernel)
            self.run_for(2)

    def change(self):
        self.deliver(self._pods(next(self._hosts)))

    def full_syncs(self):
        return [result for _, result in self.syncs if result.is_full]

    def _pods(self, host):
        return endpoints("busy", *[f"10.244.{host}.{n}" for n in range(200, 200 + host % 3 + 1)])


@pytest.fixture
def rig(mode, monkeypatch):
    return AuditRig(mode, monkeypatch)


def spoil_one_thing(kernel, mode):
    if mode == "nftables":
        stray = AddElements(HAIRPINS, {bytes(8): None})
        kernel.nftables.commit(TableId(Family.IPV4, TABLE_NAME), [stray])
    elif mode == "iptables":
        kernel.iptables.commit(Family.IPV4, NAT, [SetChain("KUBE-SVC-STRAY")])
    elif mode == "kernelspace":
        kernel.hns.remove_balancer(list(kernel.hns.balancers)[1])
    else:
        first = min(kernel.ipvs.virtual_servers(), key=lambda each: each.listener.address)
        kernel.ipvs.apply([Change(Verb.DELETE, first)])


def test_intact_rules_pass_as_a_full_sync_with_one_reading_each(rig):
    rig.run_for(1)
    for reading in rig.readings:
        reading.take(rig.kernel)
    rig.run_for(100)
    assert (len(rig.readings), rig.reconciled) == (2, [])
    assert [result.plan.node.family for result in rig.full_syncs()] == list(Family)


def test_changes_go_on_during_readings_and_are_not_taken_for_faults(rig):
    rig.audit(before_each_reading=rig.change)
    assert len([result for _, result in rig.syncs if result.changed and not result.error]) == 3
    assert (len(rig.full_syncs()), rig.reconciled) == (2, [])


def test_one_fault_is_found_among_those_changes(rig, mode):
    spoil_one_thing(rig.kernel, mode)
    rig.audit(before_each_reading=rig.change)
    assert rig.reconciled == [Family.IPV4]
    assert sum(result.is_repair for result in rig.full_syncs()) == 1


def test_each_kind_of_flush_is_found_without_a_write_and_then_repaired(mode, monkeypatch):
    for vandal in VANDALS[mode]:
        rig = AuditRig(mode, monkeypatch)
        intact = kernel_state(rig.kernel, mode)
        rig.run_for(1)
        vandal(rig.kernel, Family.IPV4)
        damaged = kernel_state(rig.kernel, mode)
        rig.readings.pop(0).take(rig.kernel)
        assert kernel_state(rig.kernel, mode) == damaged != intact, vandal
        rig.audit()
        assert kernel_state(rig.kernel, mode) == intact, vandal
        monkeypatch.undo()


def test_a_change_that_the_backend_never_heard_of_is_found(rig):
    del rig.planner.plans[Family.IPV4].services["ns/busy"]
    rig.audit()
    assert rig.reconciled == [Family.IPV4]


@pytest.mark.parametrize(("failures", "reconciled"), [(2, []), (8, list(Family))])
def test_failed_readings_are_tried_again_and_then_give_way_to_a_full_sync(
    rig, failures, reconciled
):
    class BrokenKernel:
        def __getattr__(self, part):
            raise OSError(part)

    for _ in range(failures):
        rig.run_for(1)
        rig.readings.pop(0).take(BrokenKernel())
    rig.audit()
    assert (len(rig.full_syncs()), rig.reconciled) == (2, reconciled)


def test_a_reading_that_never_ends_gives_way_to_a_full_sync(rig, caplog):
    caplog.set_level("INFO")
    rig.run_for(60)
    assert rig.reconciled == []
    rig.run_for(2)
    assert rig.reconciled == list(Family)
    assert caplog.messages.count("The audit calls for a full sync") == 2


def test_a_full_sync_ends_an_audit_that_is_under_way(rig):
    rig.run_for(1)
    rig.kernel.faults.fail_next()
    rig.change()
    rig.audit()
    rig.run_for(100)
    assert (len(rig.full_syncs()), rig.reconciled) == (2, [Family.IPV4])


def test_a_reading_that_nothing_waits_for_is_passed_over(rig):
    rig.run_for(1)
    rig.kernel.faults.fail_next()
    rig.change()
    reader = Reader(rig.kernel)
    for reading in rig.readings:
        reader.submit(reading)
        reader.take_next()
    assert [reading.is_done for reading in rig.readings] == [False, True]
