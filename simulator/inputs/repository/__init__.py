"""Reads files and folders as they are: with overlays, charts and whatever else lies among them."""

import os
from collections.abc import Sequence
from pathlib import Path

from simulator.inputs.reader import STDIN, collector_paused, documents_in, read_utf8
from simulator.inputs.repository.folder import Folder
from simulator.inputs.repository.helm import CHART_FILE
from simulator.inputs.repository.kustomize import KUSTOMIZATION_FILES
from simulator.inputs.repository.parts import Contents, Part, Reading
from simulator.inputs.wording import printable, some_of
from simulator.model.sourced import InputError, Sourced

__all__ = ["Contents", "Part", "Reading", "read_contents", "read_sources"]


def read_sources(sources: Sequence[str | Path], is_sketch: bool = False) -> list[Sourced]:
    """The documents of files, of folders and all below them, and of "-", standard input."""
    return read_contents(sources, Reading(is_sketch=is_sketch)).documents


@collector_paused()
def read_contents(sources: Sequence[str | Path], reading: Reading) -> Contents:
    contents = Contents()
    for source in sources:
        if not str(source):
            raise InputError("a file's name is empty")
        if folder := _folder_meant(source):
            Folder(folder, reading, contents).read()
        elif reading.excludes(Path(source), Path()):
            contents.pass_over(source, "it is excluded")
        else:
            contents.parts.append(_named_file(source, reading))
    # What a failed export or an earlier command in a pipe leaves must not pass as a sound cluster.
    if sources and not contents.documents:
        names = some_of([STDIN if str(each) == "-" else str(each) for each in sources])
        reasons = [str(each) for each in contents.refused] or [
            f"{each.path}: {each.reason}"
            for each in sorted(contents.passed_over, key=lambda each: not each.is_failure)
        ]
        why = f" ({some_of(reasons, 1)})" if reasons else ""
        raise InputError(printable(f"{names}: holds no objects{why}"))
    return contents


def _folder_meant(source: str | Path) -> Path | None:
    path = Path(source)
    if path.name in (*KUSTOMIZATION_FILES, CHART_FILE) and os.path.isfile(path):  # noqa: PTH113
        return path.parent
    # Path.is_dir raises for overlong names.
    return path if str(source) != "-" and os.path.isdir(path) else None  # noqa: PTH112


def _named_file(source: str | Path, reading: Reading) -> Part:
    name = STDIN if str(source) == "-" else str(source)
    documents = documents_in(read_utf8(source), name, reading.is_sketch, reading.progress)
    return Part(name, documents, is_named=True)
