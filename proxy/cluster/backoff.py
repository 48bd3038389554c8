"""Waits that grow while something keeps failing."""

import random


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._next = first

    def next_delay(self) -> float:
        delay, self._next = self._next, min(2 * self._next, self._longest)
        return delay

    def next_jittered_delay(self) -> float:
        """Spread out, so that a cluster's nodes don't all return to a server at once."""
        return self.next_delay() * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first
