"""Writes the log from a thread of its own, so that a reader that stalls holds up nothing else."""

import queue
import threading
from collections.abc import Callable
from typing import TextIO

# About 20,000 lines. Beyond it, new lines are lost.
MAX_BACKLOG_CHARACTERS = 4 << 20


class LogWriter:
    def __init__(self, report_loss: Callable[[int], None]) -> None:
        """`report_loss` hears how many lines were lost, once the stream takes lines again."""
        self.lost_lines = 0
        self._report_loss = report_loss
        self._reported = 0
        self._texts: queue.SimpleQueue[tuple[TextIO, str]] = queue.SimpleQueue()
        self._backlog = 0
        self._progress = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="log writer", daemon=True)

    def write(self, stream: TextIO, text: str) -> None:
        with self._progress:
            if self._backlog > MAX_BACKLOG_CHARACTERS:
                self.lost_lines += text.count("\n")
                return
            self._backlog += len(text)
            self._texts.put((stream, text))
            if self._thread.ident is None:
                self._thread.start()

    def drain(self, seconds: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: not self._backlog, seconds)

    def _run(self) -> None:
        while True:
            stream, text = self._texts.get()
            is_written = _try_write(stream, text)
            if is_written and self._texts.empty() and (lost := self.lost_lines - self._reported):
                self._reported += lost
                self._report_loss(lost)
            with self._progress:
                self.lost_lines += 0 if is_written else text.count("\n")
                self._backlog -= len(text)
                self._progress.notify_all()


def _try_write(stream: TextIO | None, text: str) -> bool:
    """A stream is None if the process was started without it."""
    if stream is None:
        return False
    try:
        stream.write(text)
        stream.flush()
    except (OSError, ValueError):
        return False
    return True
