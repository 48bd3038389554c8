"""Reads documents from files, folders and standard input."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from proxy.safe_yaml import to_text
from simulator.inputs.limits import MAX_BYTES, MAX_FILES
from simulator.inputs.parsing import is_scenario as is_scenario
from simulator.inputs.parsing import parse
from simulator.inputs.wording import printable, some_of, suggestion
from simulator.model.sourced import InputError, Sourced

STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")


def read_sources(sources: Sequence[str | Path], is_sketch: bool = False) -> list[Sourced]:
    """The documents of files, of folders and all below them, and of "-", standard input."""
    documents = []
    for source in sources:
        if not str(source):
            raise InputError("a file's name is empty")
        if str(source) == "-":
            documents += parse(read_text(source), STDIN, is_sketch)
        elif os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises for overlong names
            documents += _read_folder(Path(source), is_sketch)
        else:
            documents += read_file(source, is_sketch)
    # What a failed export or an earlier command in a pipe leaves must not pass as a sound cluster.
    if sources and not documents:
        names = [STDIN if str(each) == "-" else str(each) for each in sources]
        raise _error(some_of(names), "holds no objects")
    return documents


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
        with Path(path).open("rb") as file:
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


def _read_folder(folder: Path, is_sketch: bool) -> list[Sourced]:
    paths = list(islice(_manifest_files(folder), MAX_FILES + 1))
    if not paths:
        raise _error(folder, "holds no .yaml, .yml or .json file")
    if len(paths) > MAX_FILES:
        raise _error(folder, f"holds more than the limit of {MAX_FILES:,} files")
    # Manifests share folders with other YAML, such as a chart's values.
    return [
        each for path in paths for each in read_file(path, is_sketch) if _may_be_object(each.value)
    ]


def _manifest_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise _error(error.filename, f"can't be read: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name)


def _may_be_object(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict) and "kind" in item for item in value)
    keys = set(value) if isinstance(value, dict) else set()
    return "kind" in keys or is_scenario(value) or {"apiVersion", "metadata"} <= keys
