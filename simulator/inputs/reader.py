"""Reads a file, or standard input, within the limit of size."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from proxy.safe_yaml import decoder_for
from simulator.inputs.limits import MAX_BYTES, MAX_LIST_BYTES
from simulator.inputs.long_lists import Progress, read_long_list, silently
from simulator.inputs.long_lists.layout import begins_a_list
from simulator.inputs.parsing import Memory, parse
from simulator.inputs.parsing import is_scenario as is_scenario
from simulator.inputs.wording import printable, suggestion
from simulator.model.sourced import InputError, Sourced

STDIN = "<stdin>"
_CHUNK = 1 << 16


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


def read_file(
    path: str | Path, is_sketch: bool = False, progress: Progress = silently
) -> list[Sourced]:
    return documents_in(_read_path(path, takes_lists=True), str(path), is_sketch, progress)


def documents_in(
    data: bytearray, origin: str, is_sketch: bool, progress: Progress, memory: Memory | None = None
) -> list[Sourced]:
    """`data` is from `read_utf8`."""
    if not is_sketch and (found := read_long_list(data, origin, progress)):
        return [found]
    _check_size(len(data), origin, is_list=False)
    return parse(data.decode(), origin, is_sketch, memory)


def read_text(source: str | Path) -> str:
    return read_utf8(source, takes_lists=False).decode()


def read_utf8(source: str | Path, takes_lists: bool = True) -> bytearray:
    """All of a file, or of "-", standard input, from whichever Unicode encoding it has."""
    if str(source) != "-":
        return _read_path(source, takes_lists)
    # It is None if it was closed.
    return _read_bounded(sys.stdin.buffer, STDIN, takes_lists) if sys.stdin else bytearray()


def _read_path(path: str | Path, takes_lists: bool) -> bytearray:
    try:
        with open(path, "rb", _CHUNK) as file:  # noqa: PTH123 - a Path is slow to make
            return _read_bounded(file, str(path), takes_lists, os.fstat(file.fileno()).st_size)
    except FileNotFoundError:
        siblings = map(str, islice(Path(path).parent.glob("*"), 1000))
        raise _error(path, f"no such file or folder{suggestion(str(path), siblings)}") from None
    except OSError as error:
        raise _error(path, f"can't be read: {error.strerror}") from None


def _error(place: str | Path, reason: str) -> InputError:
    return InputError(printable(f"{place}: {reason}"))


def _check_size(size: int, origin: str, is_list: bool) -> None:
    limit = MAX_LIST_BYTES if is_list else MAX_BYTES
    if size > limit:
        raise _error(origin, f"larger than the limit of {limit >> 20} MiB")


def _read_bounded(file: BinaryIO, origin: str, takes_lists: bool, known_size: int = 0) -> bytearray:
    """A piece at a time, since a second copy of a large export would not fit."""
    chunk = file.read(_CHUNK)
    # Every field that matters is ASCII, so a comment in a legacy code page need stop nothing.
    decode = decoder_for(chunk, "replace").decode
    data, size = bytearray(), 0
    while True:
        is_last = len(chunk) < _CHUNK
        data += decode(chunk, is_last).encode()
        size += len(chunk)
        if (least := max(size, known_size)) > MAX_BYTES:
            _check_size(least, origin, is_list=takes_lists and begins_a_list(data))
        if is_last:
            return data
        chunk = file.read(_CHUNK)
