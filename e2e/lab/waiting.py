"""Bounded waits. LAB_TIME_SCALE stretches them all, for a slow machine."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def scaled(seconds: float) -> float:
    return seconds * float(os.environ.get("LAB_TIME_SCALE", "1"))


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """The first true value of `condition`. `what` completes "waited for ..."."""
    deadline = time.monotonic() + scaled(timeout)
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {scaled(timeout):g} s for {what}")
        time.sleep(scaled(pause))
        pause = min(pause * 1.5, 0.1)
    return value
