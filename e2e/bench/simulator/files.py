"""Writes a generated cluster as one List, laid out as kubectl does it."""

import textwrap
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import yaml

from e2e.bench.simulator import bulk, clusters
from e2e.bench.simulator.clusters import Shape

_JSON_START = '{\n    "apiVersion": "v1",\n    "items": ['
_JSON_END = (
    '\n    ],\n    "kind": "List",\n    "metadata": {\n        "resourceVersion": ""\n    }\n}\n'
)


def write(path: Path) -> None:
    """Its name says what it is to hold, as slices-1000x5-on-30.json does."""
    shape = Shape.parse(path.stem)
    if path.suffix not in (".json", ".yaml"):
        raise ValueError(path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.writelines(_as_json(shape) if path.suffix == ".json" else _as_yaml(shape))
    partial.replace(path)


def cached(folder: Path, name: str) -> Path:
    """A change to the generator leads to a new folder."""
    code = b"".join(Path(each).read_bytes() for each in (bulk.__file__, clusters.__file__))
    path = folder / f"inputs-{zlib.crc32(code):08x}" / name
    if not path.exists():
        write(path)
    return path


def _as_json(shape: Shape) -> Iterator[str]:
    yield _JSON_START
    for index, document in enumerate(clusters.documents(shape)):
        text = msgspec.json.format(msgspec.json.encode(document, order="sorted"), indent=4)
        yield ",\n" if index else "\n"
        yield textwrap.indent(text.decode(), 8 * " ")
    yield _JSON_END


def _as_yaml(shape: Shape) -> Iterator[str]:
    yield "apiVersion: v1\nitems:\n"
    for document in clusters.documents(shape):
        yield yaml.dump([document], Dumper=_Dumper)
    yield 'kind: List\nmetadata:\n  resourceVersion: ""\n'


class _Dumper(yaml.CSafeDumper):
    """Like kubectl, it writes text of several lines as a block."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)
