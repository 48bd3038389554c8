"""The hourly comparison of the kernel with the plan, made on another thread while changes go on.

A change that is written during a reading looks like a difference, but not to the next reading,
which starts from a newer plan. So only what every reading finds counts.
"""

import logging
import queue
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NoReturn

from proxy.backends.api import Backend, Differences, Survey
from proxy.kernel.api import Kernel
from proxy.plan.model import Plan

log = logging.getLogger(__name__)

_MOST_READINGS = 4
# iptables-save starts again after each commit, so on a busy node it may never end.
_PATIENCE_SECONDS = 60


class Finding(Enum):
    NOT_YET = auto()
    INTACT = auto()
    # The rules differ from the plan, or could not be read.
    IN_DOUBT = auto()


class Reading:
    """One survey, which is handed to another thread."""

    def __init__(self, survey: Survey) -> None:
        self.is_done = False
        # Set by the sync loop, once nothing waits for the result.
        self.is_abandoned = False
        # None if it failed.
        self.found: Differences | None = None
        self.seconds = 0.0
        self._survey = survey

    def take(self, kernel: Kernel) -> None:
        started = time.monotonic()
        try:
            self.found = self._survey(kernel)
        except OSError as error:
            log.log(logging.INFO - 2, "Failed to read the rules", extra={"err": error})
        self.seconds = time.monotonic() - started
        self.is_done = True


class Reader:
    """Takes readings in turn, on a kernel that no other thread uses."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._readings: queue.SimpleQueue[Reading] = queue.SimpleQueue()

    def submit(self, reading: Reading) -> None:
        self._readings.put(reading)

    def run(self) -> NoReturn:
        while True:
            self.take_next()

    def take_next(self) -> None:
        reading = self._readings.get()
        if not reading.is_abandoned:
            reading.take(self._kernel)


class Audit:
    """For the sync loop's thread, which it never holds up."""

    def __init__(
        self,
        backend: Backend,
        current_plan: Callable[[], Plan],
        submit: Callable[[Reading], None],
        now: float,
    ) -> None:
        self.seconds = 0.0
        self._backend = backend
        self._current_plan = current_plan
        self._submit = submit
        self._suspects: Differences | None = None
        self._readings_left = _MOST_READINGS
        self._read(now)

    def advance(self, now: float) -> Finding:
        if not self._reading.is_done:
            return Finding.NOT_YET if now < self._deadline else self._doubt("reading was too slow")
        self.seconds += self._reading.seconds
        if (found := self._reading.found) is not None:
            self._suspects = found if self._suspects is None else self._suspects & found
            if not self._suspects:
                fields = {"ipFamily": self._family, "elapsed": round(self.seconds, 6)}
                log.log(logging.INFO - 2, "The audit passed", extra=fields)
                return Finding.INTACT
        if not self._readings_left:
            return self._doubt("the rules differ" if self._suspects else "every reading failed")
        self._read(now)
        return Finding.NOT_YET

    def abandon(self) -> None:
        self._reading.is_abandoned = True

    def _doubt(self, reason: str) -> Finding:
        fields = {"ipFamily": self._family, "reason": reason}
        log.info("The audit calls for a full sync", extra=fields)
        return Finding.IN_DOUBT

    def _read(self, now: float) -> None:
        self._readings_left -= 1
        self._deadline = now + _PATIENCE_SECONDS
        plan = self._current_plan()
        self._family = plan.node.family
        self._reading = Reading(self._backend.survey(Plan(plan.node, dict(plan.services))))
        self._submit(self._reading)
