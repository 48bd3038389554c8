"""Runs the daemon's threads, and decides when the process ends."""

import logging
import queue
import signal
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class FatalError(Exception):
    """The daemon can't go on. The message says why in one line, so it needs no traceback."""


class Supervisor:
    """Any thread that dies, started here or not, takes the process with it."""

    def __init__(self) -> None:
        # The one queue that a signal handler may safely use.
        self._statuses: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.excepthook = self._on_death
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())

    def spawn(self, name: str, work: Callable[[], object]) -> None:
        """Start a thread. When its work returns, the process has done its job."""

        def run() -> None:
            work()
            self.stop()

        threading.Thread(target=run, name=name, daemon=True).start()

    def stop(self) -> None:
        self._statuses.put(0)

    def fail(self, reason: str) -> None:
        log.error("Exiting", extra={"err": reason})
        self._statuses.put(1)

    def wait(self) -> int:
        """The status to exit with. Only the main thread hears signals, so it must call this."""
        return self._statuses.get()

    def _on_death(self, death: threading.ExceptHookArgs) -> None:
        try:
            if isinstance(death.exc_value, FatalError):
                log.error("Exiting", extra={"err": str(death.exc_value)})
            else:
                name = death.thread.name if death.thread else ""
                log.error("Exiting: a thread died", exc_info=death.exc_value, extra={"task": name})
        finally:
            self._statuses.put(1)
