"""Reads YAML and JSON documents from files, folders and standard input."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from simulator.inputs.limits import MAX_BYTES, MAX_DEPTH, MAX_FILES
from simulator.inputs.wording import printable, quoted, some_of, suggestion
from simulator.inputs.yaml_values import YamlError, load_all, read_float
from simulator.model.cluster import InputError
from simulator.model.sourced import Sourced

STDIN = "<stdin>"
# What tells a scenario file from a manifest.
SCENARIO_KEY = "scenarioVersion"
_SUFFIXES = (".yaml", ".yml", ".json")
# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_ADVICE = (
    (r"\{\{", "if this is a template, render it first (helm template)"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^```", "remove the Markdown fence"),
    (r"^\s*//", "comments begin with #, not //"),
    ("\xa0", "replace the no-break spaces with plain ones"),
)
_SURROGATE_ESCAPE = re.compile(r"\\(?:u|U0000)[dD][89a-fA-F]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPACE = re.compile(r"\s*")


def read_sources(sources: Sequence[str | Path]) -> list[Sourced]:
    """The documents of files, of folders and all below them, and of "-", standard input."""
    documents = []
    for source in sources:
        if not str(source):
            raise InputError("a file's name is empty")
        if str(source) == "-":
            documents += parse(read_text(source), STDIN)
        elif os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises for overlong names
            documents += _read_folder(Path(source))
        else:
            documents += read_file(source)
    # What a failed export or an earlier command in a pipe leaves must not pass as a sound cluster.
    if sources and not documents:
        names = [STDIN if str(each) == "-" else str(each) for each in sources]
        raise _error(some_of(names), "holds no objects")
    return documents


def is_scenario(value: object) -> bool:
    """Also if its version is misspelt or missing, or it would be passed over in a folder."""
    if not isinstance(value, dict):
        return False
    steps = None if "kind" in value else value.get("steps")
    return SCENARIO_KEY in value or (
        isinstance(steps, list)
        and any(isinstance(step, dict) and {"send", "expect"} <= step.keys() for step in steps)
    )


def read_file(path: str | Path) -> list[Sourced]:
    return parse(_read_bytes(path), str(path))


def read_text(source: str | Path) -> str:
    """All of a file, or of "-", standard input, in whichever Unicode encoding it has."""
    if str(source) != "-":
        return _decode(_read_bytes(source))
    # It is None if it was closed.
    return _decode(_read_bounded(sys.stdin.buffer, STDIN)) if sys.stdin else ""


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


def parse(data: bytes | str, origin: str) -> list[Sourced]:
    """The documents in YAML or JSON text, without the empty ones."""
    _check_size(len(data), origin)
    text = data if isinstance(data, str) else _decode(data)
    # Files that were joined keep a byte order mark each, and DOS ends a file with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a\0")
    values = _load_json(text, origin) if _JSON_START.match(text) else _load_yaml(text, origin)
    if _SURROGATE_ESCAPE.search(text) and _SURROGATE.search(json.dumps(values, ensure_ascii=False)):
        raise _error(origin, "an escape from \\ud800 to \\udfff lacks its other half")
    return [
        Sourced(value, origin, text, index)
        for index, value in enumerate(values)
        if value is not None
    ]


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


def _read_folder(folder: Path) -> list[Sourced]:
    paths = list(islice(_manifest_files(folder), MAX_FILES + 1))
    if not paths:
        raise _error(folder, "holds no .yaml, .yml or .json file")
    if len(paths) > MAX_FILES:
        raise _error(folder, f"holds more than the limit of {MAX_FILES:,} files")
    # Manifests share folders with other YAML, such as a chart's values.
    return [each for path in paths for each in read_file(path) if _may_be_object(each.value)]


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


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    # Every field that matters is ASCII, so a comment in a legacy code page need stop nothing.
    return data.decode(encoding, errors="replace")


def _load_yaml(text: str, origin: str) -> list[Any]:
    try:
        return load_all(text)
    except YamlError as error:
        raise _error(f"{origin}:{error.line}", f"{error}{_advice(text, error.line)}") from None


def _advice(text: str, line: int) -> str:
    nearby = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    return next((f"; {advice}" for sign, advice in _ADVICE if re.search(sign, nearby, re.M)), "")


def _load_json(text: str, origin: str) -> list[Any]:
    try:
        values = list(_json_values(text))
    except json.JSONDecodeError as error:
        # JSON with comments, trailing commas or `---` between its objects is still YAML.
        try:
            return load_all(text)
        except YamlError:
            raise _error(f"{origin}:{error.lineno}", f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise _error(origin, f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise _error(origin, f"not valid JSON: {error}") from None
    if _is_too_deep(values):
        raise _error(origin, f"nested more than {MAX_DEPTH} levels deep")
    return values


def _json_values(text: str) -> Iterator[Any]:
    """One value, or several in a row, as jq writes them."""
    decoder = json.JSONDecoder(object_pairs_hook=_unambiguous, parse_float=read_float)
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        for key, value in pairs:
            if mapping[key] != value:
                raise ValueError(f"{quoted(key)} is given twice in one object")
    return mapping


def _is_too_deep(values: list[Any]) -> bool:
    level: list[Any] = [values]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)
