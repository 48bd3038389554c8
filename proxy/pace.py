"""Spaces out recurring work by what it costs."""

import math


class Pace:
    def __init__(self, *, share: float, shortest_rest: float, longest_rest: float) -> None:
        """`share` is how much of a core the work may take while it keeps coming.

        Quiet time is saved, up to the longest rest, so that occasional work needn't wait.
        """
        self.due_at = -math.inf
        self._share = share
        self._shortest_rest = shortest_rest
        self._longest_rest = longest_rest
        self._paid_off_at = -math.inf

    def spend(self, seconds: float, now: float) -> None:
        owed = max(self._paid_off_at, now - self._longest_rest) + seconds / self._share
        self._paid_off_at = min(owed, now + self._longest_rest)
        self.due_at = max(self._paid_off_at, now + self._shortest_rest)
