"""Spaces out the searches of the flow table, each of which makes the kernel walk all of it."""

import math

# The share of a core that searches may take while changes keep coming.
_SHARE = 1 / 500
# Quiet time is saved up to this much, so that an occasional change needn't wait.
_MOST_SAVED_SECONDS = 30
_SHORTEST_REST, _LONGEST_REST = 1, 30


class Pace:
    def __init__(self) -> None:
        self.due_at = -math.inf
        self._paid_off_at = -math.inf

    def spend(self, cpu_seconds: float, now: float) -> None:
        owed = max(self._paid_off_at, now - _MOST_SAVED_SECONDS) + cpu_seconds / _SHARE
        self._paid_off_at = min(owed, now + _LONGEST_REST)
        self.due_at = max(self._paid_off_at, now + _SHORTEST_REST)
