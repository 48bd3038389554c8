"""Reads a file, or standard input, within the limit of size."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from proxy.safe_yaml import to_text
from simulator.inputs.limits import MAX_BYTES
from simulator.inputs.parsing import is_scenario as is_scenario
from simulator.inputs.parsing import parse
from simulator.inputs.wording import printable, suggestion
from simulator.model.sourced import InputError, Sourced

STDIN = "<stdin>"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading and building make no cycles, and searching for them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_file(path: str | Path, is_sketch: bool = False) -> list[Sourced]:
    return parse(_read_bytes(path), str(path), is_sketch)


def read_text(source: str | Path) -> str:
    """All of a file, or of "-", standard input, in whichever Unicode encoding it has."""
    if str(source) != "-":
        return to_text(_read_bytes(source), "replace")
    # It is None if it was closed.
    return to_text(_read_bounded(sys.stdin.buffer, STDIN), "replace") if sys.stdin else ""


def _read_bytes(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path is slow to make
            _check_size(os.fstat(file.fileno()).st_size, str(path))
            return _read_bounded(file, str(path))
    except FileNotFoundError:
        siblings = map(str, islice(Path(path).parent.glob("*"), 1000))
        raise _error(path, f"no such file or folder{suggestion(str(path), siblings)}") from None
    except OSError as error:
        raise _error(path, f"can't be read: {error.strerror}") from None


def _error(place: str | Path, reason: str) -> InputError:
    return InputError(printable(f"{place}: {reason}"))


def _check_size(size: int, origin: str) -> None:
    if size > MAX_BYTES:
        raise _error(origin, f"larger than the limit of {MAX_BYTES >> 20} MiB")


def _read_bounded(file: BinaryIO, origin: str) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(1 << 20):
        size += len(chunk)
        _check_size(size, origin)
        chunks.append(chunk)
    return b"".join(chunks)
