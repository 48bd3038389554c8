import pytest

from simulator.walk.branch import Branch


def explore(walk):
    results, branch = [], Branch()
    while branch:
        results.append((walk(branch), branch.probability))
        branch = branch.following()
    return results


def test_every_branch_is_taken_once_with_its_probability():
    def walk(branch):
        return "heads" if branch.chance(0.25) else branch.choose(3)

    assert explore(walk) == [("heads", 0.25), (0, 0.25), (1, 0.25), (2, 0.25)]


@pytest.mark.parametrize("probability", [0, 1])
def test_a_certainty_is_no_branch(probability):
    assert explore(lambda branch: branch.chance(probability)) == [(bool(probability), 1)]


def test_a_scan_is_shared_only_by_branches_with_the_same_past():
    scans = []

    def walk(branch):
        first = branch.choose(2)
        return branch.once(lambda: scans.append(first) or first), branch.choose(50)

    assert [result for result, _ in explore(walk)] == [(a, b) for a in (0, 1) for b in range(50)]
    assert scans == [0, 1]


def test_writes_are_private_until_committed():
    store, branch = {"old": 1}, Branch()
    branch.write(store, "new", 2)
    branch.write(store, "old", None)
    assert (branch.read(store, "new"), branch.read(store, "old")) == (2, None)
    assert store == {"old": 1}
    branch.commit()
    assert store == {"new": 2}
