"""Reads the files that were come upon in a folder, of which most are not manifests."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from simulator.inputs.kinds import KINDS
from simulator.inputs.limits import MAX_BYTES
from simulator.inputs.parsing import SCENARIO_KEY, Memory, is_scenario
from simulator.inputs.reader import documents_in, read_utf8
from simulator.inputs.repository.parts import Reading
from simulator.model.sourced import InputError, Sourced

_KINDS = "|".join((*KINDS, "Ingress", "NetworkPolicy", r"\w+Route", "Rollout"))
_WANTED = re.compile(
    rf"""^[-\s{{,]*"?kind"? *: *["']?(?:{_KINDS})["',\s]|^{SCENARIO_KEY} *:""", re.M
)
# Looking for these is far quicker than parsing.
_SIGNS = (b"apiVersion", b"kind:", b'"kind"', SCENARIO_KEY.encode(), b"expect:")
_TEMPLATE = re.compile(r"\{\{|\{%|<%|%\{|^\s*\$\{|^#@", re.M)
_LINES_LATE = 3


class NoManifestError(Exception):
    """Why a file is of no concern."""


class UnreadableError(Exception):
    """Why nothing is known of a file."""


class Files:
    """Each is parsed once, however many overlays share it."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._documents: dict[Path, list[Sourced]] = {}
        self._memory: Memory = {}

    def documents(self, path: Path) -> list[Sourced]:
        """All that it holds, or InputError."""
        if path not in self._documents:
            self._documents[path] = self._parse(_utf8_of(path), path)
        return self._documents[path]

    def fault_in(self, path: Path) -> InputError | None:
        """Only that of a manifest that matters and is broken."""
        try:
            self.documents(path)
        except InputError as error:
            if error.refusal and _verdict_on(text_of(path), error) is error:
                return error
        return None

    def may_be_scenario(self, path: Path) -> bool:
        with suppress(InputError):
            return SCENARIO_KEY in text_of(path)
        return False

    def objects(self, path: Path) -> list[Sourced]:
        """Its objects and scenarios. InputError means a manifest that matters and is broken."""
        try:
            data = _utf8_of(path)
        except InputError as error:
            raise UnreadableError(str(error).removeprefix(f"{path}: ")) from None
        if not any(word in data for word in _SIGNS):
            raise NoManifestError("it holds no Kubernetes object")
        try:
            found = [each for each in self._parse(data, path) if _counts(each.value)]
        except InputError as error:
            if len(data) > MAX_BYTES:
                raise UnreadableError(str(error).removeprefix(f"{path}: ")) from None
            raise _verdict_on(data.decode(), error) from None
        if any("{{" in str(each.get("metadata", "name")) for each in found):
            raise NoManifestError("it is a template")
        if not found:
            raise NoManifestError("it holds no Kubernetes object")
        return found

    def _parse(self, data: bytearray, path: Path) -> list[Sourced]:
        reading = self._reading
        return documents_in(data, str(path), reading.is_sketch, reading.progress, self._memory)


def _verdict_on(text: str, error: InputError) -> Exception:
    """What it means that a file can't be parsed."""
    if not _TEMPLATE.search(text):
        return error if _WANTED.search(text) else NoManifestError("it is not valid YAML or JSON")
    refusal = error.refusal
    if refusal and (line := refusal.place.line) and _WANTED.search(text):
        # Many a manifest quotes a template, such as an alert's. The parser may notice one late.
        nearby = text.split("\n", line + 1)[max(line - _LINES_LATE - 1, 0) : line + 1]
        if refusal.reason.startswith("not valid") and not _TEMPLATE.search("\n".join(nearby)):
            return UnreadableError(f"line {line}: {refusal.reason}")
    return NoManifestError("it is a template")


def text_of(path: Path) -> str:
    return _utf8_of(path).decode()


def _utf8_of(path: Path) -> bytearray:
    # Opening a pipe would wait for ever.
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for overlong names
        raise InputError(f"{path}: is not a file")
    return read_utf8(path) if path.name != "-" else bytearray()


def _counts(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(each, dict) and _counts(each) for each in value)
    if not isinstance(value, dict):
        return False
    kind, has_metadata = str(value.get("kind")), isinstance(value.get("metadata"), dict)
    if "apiVersion" in value:
        # One with a misspelt `kind` is still worth an error.
        is_whole = "kind" in value or "spec" in value
        return (
            (has_metadata and is_whole) or "items" in value or (kind in KINDS and "spec" in value)
        )
    is_list = kind.removesuffix("List") in ("", *KINDS) and "items" in value
    return is_list or (kind in KINDS and has_metadata) or is_scenario(value)
