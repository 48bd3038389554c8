import errno
from functools import partial

from proxy.backends import load_mode
from proxy.daemon.refusals import Refusals
from proxy.kernel.iptables.api import DeleteChain
from proxy.net import Family
from tests.support.loop_rig import LoopRig
from tests.support.planning import changes, service


def test_a_trial_that_fails_midway_leaves_no_rules_for_long():
    rig = LoopRig("--proxy-mode=iptables")
    rig.planner.update(changes(service("web", "10.96.0.1")))
    plan, iptables = rig.planner.plans[Family.IPV4], rig.kernel.iptables
    refusals = Refusals(plan, partial(load_mode("iptables").rehearse, rig.kernel))
    commit = iptables.commit

    def fail_to_delete(family, table, operations):
        if isinstance(operations[0], DeleteChain):
            raise OSError(errno.ENOMEM, "no memory")
        commit(family, table, operations)

    def leftovers():
        return [name for t in iptables.tables.values() for name in t.chains if "KUBE" in name]

    iptables.commit = fail_to_delete
    assert refusals.search() == set()
    assert leftovers()
    iptables.commit = commit
    refusals.retry([])
    assert leftovers() == []
