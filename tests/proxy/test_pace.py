import pytest

from proxy.pace import Pace


def rests(cpu_seconds, searches):
    """Under changes that never stop."""
    pace, now, found = Pace(share=1 / 500, shortest_rest=1, longest_rest=30), 0, []
    for _ in range(searches):
        pace.spend(cpu_seconds, now)
        found.append(pace.due_at - now)
        now = pace.due_at
    return found


def test_the_first_searches_follow_closely_and_the_rest_keep_to_their_share():
    assert rests(0.02, 6) == pytest.approx([1, 1, 1, 7, 10, 10])


def test_however_large_the_table_a_search_comes_within_half_a_minute():
    assert rests(5, 3) == [30] * 3
