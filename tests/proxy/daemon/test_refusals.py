"""A kernel that won't take some Services' rules."""

import errno
import json
from types import SimpleNamespace

import pytest

from fakes.faults import refusal
from fakes.kernel import FakeKernel
from proxy.daemon.host import Footing
from proxy.net import Family
from tests.support.kernel_state import kernel_state
from tests.support.loop_rig import LoopRig
from tests.support.planning import HERE, endpoints, service

pytestmark = pytest.mark.parametrize("mode", ["nftables", "iptables"])
STICKY = {"sessionAffinity": "ClientIP"}
AFFINITY = {"nftables": "UpdateSet(set='pins.", "iptables": "Recent("}


class Picky:
    """Refuses every commit that mentions `dislike`."""

    def __init__(self, mode, dislike):
        self.dislike, self.commits = dislike, 0
        kernel = FakeKernel()
        part = getattr(kernel, mode)
        commit = part.commit

        def picky_commit(*arguments):
            self.commits += 1
            arguments = (*arguments[:-1], list(arguments[-1]))
            if self.dislike and self.dislike in repr(arguments):
                raise refusal(errno.EOPNOTSUPP, "a rule")
            commit(*arguments)

        part.commit = picky_commit
        self.rig = LoopRig(f"--proxy-mode={mode}", kernel=kernel)

    def refused(self):
        return sorted(each.key for each in self.rig.events if each.reason == "RulesRefused")


def services(numbers, **spec):
    for n in numbers:
        yield service(f"s{n}", f"10.96.{n // 250}.{1 + n % 250}", **spec)
        yield endpoints(f"s{n}", f"10.244.{2 + n // 250}.{1 + n % 250}")


def rules_for(mode, *objects):
    rig = LoopRig(f"--proxy-mode={mode}")
    rig.deliver(*objects)
    return kernel_state(rig.kernel, mode)


def test_one_service_is_left_out_and_reported_once(mode):
    node = Picky(mode, "ns/s17")
    node.rig.deliver(*services(range(40)))
    assert node.rig.loop.has_synced
    node.rig.run_for(4000)
    assert node.refused() == ["ns/s17"]
    assert kernel_state(node.rig.kernel, mode) == rules_for(mode, *services({*range(40)} - {17}))
    assert not any(result.error or result.is_repair for _, result in node.rig.syncs)
    described = json.loads(json.dumps(node.rig.status.services.describe("ns/s17")))
    assert described["families"][Family.IPV4]["upToDate"] is False
    assert "Operation not supported" in described["leftOut"][0]


def test_a_change_beside_a_refused_service_is_written_at_once(mode):
    node = Picky(mode, AFFINITY[mode])
    node.rig.deliver(*services([0]))
    node.rig.run_for(10)
    node.rig.deliver(*services([1]), *services([2], **STICKY))
    assert kernel_state(node.rig.kernel, mode) == rules_for(mode, *services([0, 1]))


def test_a_missing_feature_costs_few_trials_however_many_services_use_it(mode):
    node = Picky(mode, AFFINITY[mode])
    node.rig.deliver(*services(range(3)), *services(range(3, 200), **STICKY))
    assert (len(node.refused()), node.commits < 100) == (197, True)
    assert kernel_state(node.rig.kernel, mode) == rules_for(mode, *services(range(3)))


def test_it_is_served_once_it_changes_or_the_kernel_relents(mode):
    node = Picky(mode, AFFINITY[mode])
    node.rig.deliver(*services([0, 1, 2], **STICKY))
    node.rig.run_for(5)
    node.rig.deliver(*services([0]), deleted=list(services([2])))
    assert kernel_state(node.rig.kernel, mode) == rules_for(mode, *services([0]))
    node.dislike = ""
    node.rig.run_for(30)
    wanted = rules_for(mode, *services([0]), *services([1], **STICKY))
    assert kernel_state(node.rig.kernel, mode) == wanted
    assert [result.problems for _, result in node.rig.syncs[-1:]] == [[]]


def test_no_service_is_blamed_when_the_kernel_refuses_everything(mode):
    node = Picky(mode, "Family")
    node.rig.deliver(*services(range(5)))
    node.rig.run_for(20)
    assert (node.refused(), node.rig.loop.has_synced) == ([], False)


@pytest.mark.parametrize(("plain", "code"), [(2, 200), (1, 503), (0, 503)])
def test_a_node_that_leaves_out_most_services_is_not_ready(mode, plain, code):
    node = Picky(mode, AFFINITY[mode])
    node.rig.deliver(*services(range(plain)), *services([8, 9], **STICKY))
    health = node.rig.status._health
    assert (health.readyz().code, health.livez().code) == (code, 200)
    assert f"the kernel refuses 2 of {2 + plain} IPv4 Services" in health.readyz().body.decode()
    assert "ns/s9" in node.rig.status.services.index()["services"]


def test_services_that_need_no_draw_are_not_taken_for_those_that_do(mode):
    node = Picky(mode, {"nftables": "Random(modulus=2", "iptables": "Chance("}[mode])
    pairs = [endpoints(f"s{n}", "10.244.9.1", "10.244.9.2") for n in range(1, 100)]
    node.rig.deliver(*services(range(100)), *pairs)
    assert len(node.refused()) == 99
    assert kernel_state(node.rig.kernel, mode) == rules_for(mode, *services([0]))


def test_a_new_service_that_is_refused_is_found_without_trying_the_others(mode):
    node = Picky(mode, "ns/s99")
    node.rig.deliver(*services(range(99)))
    node.rig.run_for(10)
    node.commits = 0
    node.rig.deliver(*services([99]))
    assert (node.refused(), node.commits < 25) == (["ns/s99"], True)


def test_a_standby_is_not_ready_on_a_kernel_that_would_refuse_every_service(mode):
    node = Picky(mode, "")
    host = SimpleNamespace(open_kernel=lambda: node.rig.kernel, families=lambda: list(Family))
    footing = Footing(host, node.rig.settings, HERE)
    assert footing.rehearse()
    node.dislike = "Dnat("
    assert not footing.rehearse()
