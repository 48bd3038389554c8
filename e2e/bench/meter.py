"""A process's CPU time and memory, with those of the programs that it runs."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from e2e.lab.waiting import scaled

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SAMPLE_SECONDS = 0.1
_QUIET_SECONDS = 0.3
_MACHINE_PATIENCE_SECONDS = 10
# Under emulation, even waiting takes a good part of a core.
_IDLE_CORES, _MOST_IDLE_CORES = 0.1, 0.5


class Meter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._child_peak = 0.0
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample_children, daemon=True)
        self._sampler.start()

    def close(self) -> None:
        self._done.set()
        self._sampler.join()

    def cpu_seconds(self) -> float:
        ticks = 0
        for pid in (self._pid, *children(self._pid)):
            with suppress(OSError):
                ticks += sum(map(int, _statistics(pid)[11:15]))  # its own and its ended children's
        return ticks / _TICKS_PER_SECOND

    def own_peak_megabytes(self) -> float:
        return _peak_megabytes(self._pid)

    def peak_megabytes(self) -> float:
        """Its own peak and its largest child's. A child that ends between samples is missed."""
        return self.own_peak_megabytes() + self._child_peak

    def _sample_children(self) -> None:
        own_name = _name(self._pid)
        while not self._done.wait(scaled(_SAMPLE_SECONDS)):
            # Until it starts its own program, a child shows its parent's memory.
            peaks = [_peak_megabytes(pid) for pid in children(self._pid) if _name(pid) != own_name]
            self._child_peak = max([self._child_peak, *peaks])


def wait_for_quiet(
    cpu_seconds: Callable[[], float], patience: float, span: float = _QUIET_SECONDS
) -> None:
    """Wait, within reason, until something is idle."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = cpu_seconds()
        time.sleep(span)
        if cpu_seconds() - before < span * min(scaled(_IDLE_CORES), _MOST_IDLE_CORES):
            return


def wait_for_quiet_machine() -> None:
    wait_for_quiet(_machine_cpu_seconds, _MACHINE_PATIENCE_SECONDS)


def _machine_cpu_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / _TICKS_PER_SECOND


def children(pid: int) -> Iterator[int]:
    # Not a glob, which fails on a process that ends just as it is looked at.
    for other in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with suppress(OSError):
            if int(_statistics(other)[1]) == pid:
                yield other


def _statistics(pid: int) -> list[str]:
    """The fields after its name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def _name(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return ""


def _peak_megabytes(pid: int) -> float:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0
