"""Runs a command, and finds what it and its workers used."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from e2e.bench.meter import children

_SAMPLE_SECONDS = 0.2


class Usage(Struct):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float
    # None if it was stopped at the cap, so that the true figures are higher.
    status: int | None


def usage_of(command: Sequence[str], output: IO[bytes], cap_seconds: float) -> Usage:
    started, peak = time.monotonic(), 0
    process = subprocess.Popen(command, stdout=output, process_group=0)
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, _kilobytes(process.pid))
            if time.monotonic() - started > cap_seconds:
                cpu_seconds = sum(map(_cpu_seconds, _tree(process.pid)))
                return _rounded(cpu_seconds, cap_seconds, peak, None)
            time.sleep(_SAMPLE_SECONDS)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    # These include the workers', since it has waited for them.
    cpu_seconds = ended[2].ru_utime + ended[2].ru_stime
    return _rounded(cpu_seconds, time.monotonic() - started, peak, process.returncode)


def _rounded(cpu_seconds: float, wall_seconds: float, kilobytes: int, status: int | None) -> Usage:
    megabytes = round(kilobytes * 1024 / 1e6)
    return Usage(round(cpu_seconds, 1), round(wall_seconds, 1), megabytes, status)


def _tree(pid: int) -> Iterator[int]:
    yield pid
    for child in children(pid):
        yield from _tree(child)


def _kilobytes(pid: int) -> int:
    """Forked workers share pages, which PSS counts once. HWM catches a peak between samples."""
    shared_out = sum(_figure(each, "smaps_rollup", "Pss") for each in _tree(pid))
    return max(shared_out, _figure(pid, "status", "VmHWM"))


def _figure(pid: int, file: str, name: str) -> int:
    found = re.search(rf"^{name}:\s+(\d+)", _read(pid, file), re.M)
    return int(found[1]) if found else 0


def _cpu_seconds(pid: int) -> float:
    ticks = _read(pid, "stat").rpartition(") ")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _read(pid: int, file: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_text()
    return ""
