from itertools import pairwise, permutations

import pytest

from proxy.backends.nftables.rosters import LARGEST_ON_ROSTER, ROSTERS
from tests.proxy.backends.nftables.test_backend import Node, cluster, pods
from tests.support.planning import endpoints, service

SIZES = (1, 5, 9, 10, LARGEST_ON_ROSTER, LARGEST_ON_ROSTER + 1)
KEY = bytes([10, 96, 0, 0, 6, 0, 0, 0, 0, 80, 0, 0])


def jumps_in_maps(table):
    maps = (table.elements[name] for name, spec in table.sets.items() if spec.holds_verdicts)
    return sum(map(len, maps))


def test_the_kernel_has_no_element_to_validate_for_a_small_cluster_ip():
    assert jumps_in_maps(Node(*cluster(50)).table) == 0


def test_a_packet_has_few_rosters_to_try_whatever_the_sizes_of_pools():
    sizes = range(1, 60)
    node = Node(*cluster(60), *(endpoints(f"s{n}", *pods(n, n)) for n in sizes))
    tried = [rule.statements[0].set for rule in node.table.chains[ROSTERS].rules]
    small = range(1, LARGEST_ON_ROSTER + 1)
    assert tried == [f"roster-frontend-pod-cluster{n}-else-cluster{n}-snat" for n in small]
    assert jumps_in_maps(node.table) == len(sizes) - len(small)


def test_only_cluster_ips_are_on_rosters():
    """A packet to another address never reaches them."""
    node = Node(service("a", "10.96.0.1", externalIPs=["192.0.2.9"]), endpoints("a", "10.244.1.1"))
    assert [key[:4] for key in node.table.elements["frontends"]] == [bytes([192, 0, 2, 9])]


def sorters_found(before, after):
    """For a packet that began `before` a commit, and meets it ahead of each lookup in turn."""
    tests = [rule.statements for rule in before.chains[ROSTERS].rules]
    lookups = [("frontends", None), *((test.set, verdict) for test, verdict in tests)]
    for met_at in range(len(lookups) + 1):
        hits = (
            (verdict or held[KEY]).chain
            for index, (name, verdict) in enumerate(lookups)
            if KEY in (held := (after if index >= met_at else before).elements.get(name, {}))
        )
        yield next(hits, None)


@pytest.mark.parametrize("others", [(), SIZES], ids=["alone", "among others"])
@pytest.mark.parametrize(("old", "new"), list(permutations(SIZES, 2)))
def test_a_packet_finds_its_pool_wherever_a_commit_overtakes_it(old, new, others):
    sizes = [endpoints(f"s{n}", *pods(n, size)) for n, size in enumerate([old, *others])]
    node = Node(*cluster(len(sizes)), *sizes)
    node.update(endpoints("s0", *pods(0, new)))
    by_sorter = {f"frontend-pod-cluster{n}-else-cluster{n}-snat": n for n in (old, new)}
    states = [*(before for before, _ in node.commits), node.table]
    for before, after in pairwise(states):
        for sorter in sorters_found(before, after):
            assert before.chains[sorter].rules
            assert (
                KEY + bytes(4) in after.elements[f"frontend-cluster-pools-of-{by_sorter[sorter]}"]
            )
    assert not node.restart()
