"""A long-running program whose output is kept."""

import os
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from e2e import sandbox
from e2e.lab.namespace import Namespace
from e2e.lab.waiting import scaled, wait_until

T = TypeVar("T")


class Process:
    def __init__(
        self,
        name: str,
        host: Namespace,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.host = host
        self.command = list(command)
        self._env = {**os.environ, **(env or {})}
        self._log = Path(tempfile.mkdtemp(dir=sandbox.SCRATCH), "log")
        self._popen = self._spawn()

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    @property
    def log(self) -> str:
        """Standard output and error, of every run so far."""
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        """Run it again, after it has ended."""
        if self.running:
            raise RuntimeError(f"{self.name} is still running")
        self._popen = self._spawn()

    def wait(self, timeout: float = 60) -> int:
        """Its exit status."""
        return self._popen.wait(scaled(timeout))

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self._popen.send_signal(how)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
        """As the function of that name, but it fails at once if the program ends."""

        def checked() -> T | None:
            was_running = self.running
            if not (value := condition()) and not was_running:
                raise RuntimeError(f"{self.name} exited with {self.wait()}:\n{self.log[-3000:]}")
            return value

        return wait_until(checked, f"{what} ({self.name})", timeout)

    def wait_for_log(self, text: str, timeout: float = 60) -> None:
        self.wait_until(lambda: text in self.log, f"{text!r} in the log", timeout)

    def wait_until_idle(self) -> None:
        """Wait until no thread has work to do, as seen several times in a row."""
        busy = deque([True], maxlen=3)

        def has_been_idle() -> bool:
            busy.append(self._is_busy())
            return not any(busy)

        wait_until(has_been_idle, f"{self.name} to be idle")

    def _is_busy(self) -> bool:
        try:
            stats = [path.read_text() for path in Path(f"/proc/{self.pid}/task").glob("*/stat")]
        except OSError:  # a thread has just ended
            return True
        return any(stat.rpartition(") ")[2][0] in "RD" for stat in stats)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log, self.host.entered():
            return subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )
