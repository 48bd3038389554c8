"""Makes a fake kernel refuse calls, on demand or at random."""

import errno
import os
from random import Random


def refusal(code: int, subject: str) -> OSError:
    """The error that Linux gives, naming what it was about."""
    return OSError(code, f"{subject}: {os.strerror(code)}")


class Faults:
    def __init__(self) -> None:
        self._queued: list[int] = []
        self._rate = 0.0
        self._random = Random(0)

    def fail_next(self, code: int = errno.ENOMEM, times: int = 1) -> None:
        self._queued += [code] * times

    def fail_at_random(self, rate: float, seed: int = 0) -> None:
        self._rate = rate
        self._random = Random(seed)

    def check(self, call: str) -> None:
        """Every fake calls this first, so that a call that fails changes nothing."""
        if self._queued:
            raise refusal(self._queued.pop(0), call)
        if self._rate and self._random.random() < self._rate:
            raise refusal(errno.ENOMEM, call)
