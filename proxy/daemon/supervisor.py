"""Runs the daemon's threads, and decides when the process ends."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterable

log = logging.getLogger(__name__)

# Neither is the number of a signal.
_DONE, _FAILED = b"\xfe", b"\xff"


class FatalError(Exception):
    """The daemon can't go on. The message says why in one line, so it needs no traceback."""


class Supervisor:
    """Any thread that dies, started here or not, takes the process with it."""

    def __init__(self, stop_signals: Iterable[int]) -> None:
        # Not a pipe, since Windows can announce a signal only on a socket.
        self._endings, self._end = socket.socketpair()
        threading.excepthook = self._on_death
        # A signal may land on any thread, and its handler would not wake the main one. The
        # interpreter writes to this descriptor wherever it lands.
        self._end.setblocking(False)
        signal.set_wakeup_fd(self._end.fileno())
        for number in stop_signals:
            signal.signal(number, lambda *_: None)

    def spawn(self, name: str, work: Callable[[], object]) -> None:
        """Start a thread. When its work returns, the process has done its job."""

        def run() -> None:
            work()
            self._end.send(_DONE)

        threading.Thread(target=run, name=name, daemon=True).start()

    def fail(self, reason: str = "") -> None:
        if reason:
            log.error("Exiting", extra={"err": reason})
        self._end.send(_FAILED)

    def wait(self) -> int:
        """The status to exit with."""
        return 1 if self._endings.recv(1) == _FAILED else 0

    def _on_death(self, death: threading.ExceptHookArgs) -> None:
        try:
            if isinstance(death.exc_value, FatalError):
                log.error("Exiting", extra={"err": str(death.exc_value)})
            else:
                name = death.thread.name if death.thread else ""
                log.error("Exiting: a thread died", exc_info=death.exc_value, extra={"task": name})
        finally:
            self._end.send(_FAILED)
