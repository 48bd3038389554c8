import errno
import re
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.backends.api import UnsupportedError
from proxy.backends.nftables import MODE, affinity, contents, sets
from proxy.backends.nftables.pools import LARGEST_MOVED
from proxy.kernel.nftables.api import AddElements, AppendRule, DeleteElements, FlushChain, TableId
from proxy.net import Cidr, Family
from proxy.settings import Settings
from tests.support.errors import refused
from tests.support.planning import (
    changes,
    endpoints,
    guarded_balancer,
    planner,
    service,
    service_cidr,
)

TABLE = TableId(Family.IPV4, sets.TABLE_NAME)


class Node:
    def __init__(self, *objects):
        self.kernel = FakeKernel()
        self.planner = planner(*objects)
        self.plan = self.planner.plans[Family.IPV4]
        self.restart()

    def restart(self):
        self.backend = MODE.create(self.kernel, Family.IPV4, Settings())
        return self.backend.reconcile(self.plan)

    def update(self, *objects, deleted=()):
        update = self.planner.update(changes(*objects, deleted=deleted))
        self.commits, commit = [], self.kernel.nftables.commit

        def note(table, operations):
            before = self.table
            commit(table, operations)
            self.commits.append((before, operations))

        with patch.object(self.kernel.nftables, "commit", note):
            self.backend.apply(self.plan, update.changed[Family.IPV4])

    @property
    def table(self):
        return self.kernel.nftables.tables[TABLE]

    def work(self):
        """How many elements and other objects the last update named."""
        return sum(
            len(op.elements if isinstance(op, AddElements) else op.keys)
            if isinstance(op, AddElements | DeleteElements)
            else 1
            for _, operations in self.commits
            for op in operations
        )


def pods(service_number, count):
    return [f"10.{100 + (n >> 8)}.{service_number % 250}.{n & 255}" for n in range(count)]


def cluster(size, **spec):
    for n in range(size):
        yield service(f"s{n}", f"10.96.{n >> 8}.{n & 255}", **spec)
        yield endpoints(f"s{n}", *pods(n, 5))


def test_chains_and_sets_do_not_multiply_with_services():
    small, large = (Node(*cluster(size)).table for size in (1, 300))
    assert (small.chains, small.sets) == (large.chains, large.sets)


def test_a_first_sync_in_parts_is_one_commit_of_the_whole_table(monkeypatch):
    whole = Node(*cluster(7))
    monkeypatch.setattr(contents, "_POOLS_AT_ONCE", 2)
    monkeypatch.setattr(contents, "_HAIRPINS_AT_ONCE", 3)
    node = Node(*cluster(7))
    assert node.table == whole.table
    assert node.kernel.nftables.generation == 1
    assert not node.restart()


@pytest.mark.parametrize(("services", "pool"), [(2, 5), (250, 5), (2, 1000)])
def test_replacing_an_endpoint_is_the_same_work_at_any_size(services, pool):
    node = Node(*cluster(services), endpoints("s1", *pods(1, pool)))
    node.update(endpoints("s1", *pods(1, pool)[1:], "10.200.0.1"))
    # Its slot and its hairpin element, each out and in.
    assert node.work() == 4


def test_a_changed_pool_keeps_no_second_copy_of_its_endpoints():
    node = Node(*cluster(1))
    node.update(endpoints("s0", *pods(0, 5)[1:], "10.200.0.1"))
    (planned,), (kept,) = node.plan.services.values(), node.backend._contents.services()
    assert kept != planned
    assert {*map(id, kept.ports[0].cluster_pool)} == {*map(id, planned.ports[0].cluster_pool)}
    addresses = {id(each.address) for each in planned.ports[0].cluster_pool}
    assert {*map(id, node.backend._contents._hairpins)} == addresses


def test_shrinking_a_large_pool_moves_one_endpoint():
    node = Node(*cluster(1), endpoints("s0", *pods(0, 1000)))
    node.update(endpoints("s0", *pods(0, 1000)[1:]))
    assert node.work() < 20
    # The slots are now in another order than a fresh start would give them.
    assert not node.backend.survey(node.plan)(node.kernel)
    assert not node.backend.reconcile(node.plan)


@pytest.mark.parametrize("pool", [1, 5, LARGEST_MOVED - 1, LARGEST_MOVED])
def test_scaling_is_the_same_work_at_any_size(pool):
    def work(services):
        node = Node(*cluster(services), endpoints("s1", *pods(1, pool)))
        node.update(endpoints("s1", *pods(1, pool + 1)))
        assert not node.backend.reconcile(node.plan)
        return node.work()

    assert work(2) == work(250) < 2 * pool + 35


def test_a_new_size_of_pool_makes_the_kernel_check_no_other_services_elements():
    node = Node(*cluster(20))
    node.update(endpoints("s1", *pods(1, 6)))
    bound = [
        (name, before.elements.get(name))
        for before, operations in node.commits
        for op in operations
        if isinstance(op, AppendRule)
        for name in re.findall(r"map='([\w-]+)'", repr(op.rule))
    ]
    assert bound == [("frontend-cluster-pools-of-6", None)]


def test_chains_come_a_commit_before_their_use_and_a_pool_goes_a_commit_after():
    node = Node(*cluster(2))
    node.update(endpoints("s1", *pods(1, 6)))
    roster = "roster-frontend-pod-cluster6-else-cluster6-snat"
    states = [
        (
            "pick-frontend-cluster-6" in table.chains,
            bool(table.elements.get(roster)),
            len(table.elements["frontend-cluster-pools-of-5"]),
        )
        for table in [*(before for before, _ in node.commits), node.table]
    ]
    assert states == [(False, False, 10), (True, False, 10), (True, True, 10), (True, True, 5)]


def test_the_pins_go_a_commit_after_their_frontend_has_left_them():
    node = Node(*cluster(1, sessionAffinity="ClientIP"))
    node.update(*cluster(1))
    switched = node.commits[-1][0]
    assert not switched.elements["sticky-frontends"]
    assert "pins.ns.s0" in switched.sets
    assert node.table == Node(*cluster(1)).table


def test_a_shared_endpoint_keeps_its_hairpin_until_its_last_service_goes():
    slices = [endpoints(name, "10.244.1.1") for name in "ab"]
    node = Node(service("a", "10.96.0.1"), service("b", "10.96.0.2"), *slices)
    for each, left in zip(slices, (1, 0), strict=True):
        node.update(deleted=[each])
        assert len(node.table.elements[sets.HAIRPINS]) == left


def test_an_address_can_pass_between_services_in_one_sync():
    old = service("a", "10.96.0.1")
    node = Node(old, endpoints("a", "10.244.1.1"))
    node.update(service("b", "10.96.0.1"), endpoints("b", "10.244.1.2"), deleted=[old])
    roster = node.table.elements["roster-frontend-pod-cluster1-else-cluster1-snat"]
    assert list(roster.values()) == ["ns/b"]
    assert not node.restart()


def test_a_new_service_range_is_programmed_without_a_full_sync():
    node = Node(*cluster(20))
    with patch.object(node.kernel.nftables, "read", side_effect=AssertionError):
        node.update(service_cidr("10.96.0.0/12"), endpoints("s1", *pods(1, 6)))
    fresh = Node(*cluster(20), service_cidr("10.96.0.0/12"), endpoints("s1", *pods(1, 6)))
    assert node.table == fresh.table
    assert "no Service has this ClusterIP" in repr(node.table.chains)


def test_a_new_pod_range_reaches_the_chains_of_services_that_did_not_change():
    node = Node(*cluster(3))
    node.plan.node = replace(node.plan.node, pods=Cidr.parse("10.77.0.0/16"))
    node.backend.apply(node.plan, ())
    assert not node.restart()


def test_a_failed_sync_is_made_good_by_the_next_reconcile():
    node = Node(*cluster(3))
    node.kernel.faults.fail_next()
    with refused(errno.ENOMEM):
        node.update(endpoints("s1", "10.244.9.9"))
    assert node.backend.reconcile(node.plan)
    assert node.table == Node(*cluster(3), endpoints("s1", "10.244.9.9")).table


def test_pins_outlast_a_restart_and_a_repair():
    node = Node(*cluster(2, sessionAffinity="ClientIP"))
    node.kernel.nftables.dynamic[TABLE, "pins.ns.s0"][b"client"] = None, 100.0
    node.kernel.nftables.commit_as_another_program(TABLE, [FlushChain("dispatch")])
    assert node.backend.has_drifted()
    assert node.restart()
    assert b"client" in node.kernel.nftables.dynamic[TABLE, "pins.ns.s0"]


def test_an_endpoint_that_returns_is_the_most_junior_even_after_a_restart():
    node = Node(*cluster(1, sessionAffinity="ClientIP"))
    node.update(endpoints("s0", *pods(0, 5)[1:]))
    node.update(endpoints("s0", *pods(0, 5)))
    assert not node.restart()
    ranks = affinity.seniority_in(node.table.chains["pin-cluster.ns.s0"])
    assert [address[-1] for address, _ in ranks] == [1, 2, 3, 4, 0]


def test_names_that_a_chain_may_not_have_get_pins_of_their_own():
    names = ["a.b", "a/b", "a:b", "a" * 300]
    sticky = [
        service(n, f"10.96.0.{len(n) + i}", sessionAffinity="ClientIP")
        for i, n in enumerate(names[:3])
    ]
    node = Node(*sticky, service(names[3], "10.96.1.1", sessionAffinity="ClientIP"))
    assert sum(name.startswith("pins.") for name in node.table.sets) == 4


def test_affinity_keeps_both_ports_of_one_address():
    second = endpoints("a", "10.244.1.1", name="second", ports=[{"name": "", "port": 9090}])
    node = Node(
        service("a", "10.96.0.1", sessionAffinity="ClientIP"), endpoints("a", "10.244.1.1"), second
    )
    targets = affinity.seniority_in(node.table.chains["pin-cluster.ns.a"])
    assert [port for _, port in targets] == [8080, 9090]
    assert len({affinity.endpoint_tag(*each) for each in targets}) == 2


def test_source_ranges_are_written_once_however_many_ports_they_guard():
    def work(ports):
        node = Node()
        node.update(guarded_balancer(ports, ranges=1000))
        return node.work()

    assert 1000 < work(1) < work(20) < 1200


def test_a_name_stays_text_in_its_comment():
    node = Node(service('x" } flush ruleset\n' + "y" * 300, "10.96.0.1"))
    (verdict,) = node.table.elements["frontends"].values()
    assert verdict.comment == ("ns/x? } flush ruleset?" + "y" * 300)[:127]


def test_an_old_kernel_is_refused_unless_the_check_is_off():
    kernel = FakeKernel()
    kernel.sysctls.release = (5, 10)
    MODE.check_support(kernel, Family.IPV4, Settings(check_kernel_version=False))
    with pytest.raises(UnsupportedError, match=r"5\.13"):
        MODE.check_support(kernel, Family.IPV4, Settings())
