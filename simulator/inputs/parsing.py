"""Turns YAML or JSON text into documents that know their places in it."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

from msgspec.structs import replace

from proxy import safe_yaml
from simulator.inputs import plain_yaml
from simulator.inputs.limits import MAX_DEPTH
from simulator.model.sourced import Place, Sourced

# What tells a scenario file from a manifest.
SCENARIO_KEY = "scenarioVersion"
_LIMITS = safe_yaml.Limits(MAX_DEPTH)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_SURROGATE_ESCAPE = re.compile(r"\\(?:u|U0000)[dD][89a-fA-F]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_DEFINITION = "kind: CustomResourceDefinition"
_SEPARATOR = re.compile(r"\n---\s")
_ANCHOR = re.compile(r"&(?<![\w>&]&)[\w-]")
_CUSTOM = re.compile(r"^apiVersion: [\w-]+\.[\w.-]+(?<!k8s\.io)/", re.M)
_UNINDENTED = re.compile(r"\n[a-z]\w*:")
_SPACE = re.compile(r"\s*")


# What each piece of text came to, as a sketch or not. A repository's bundles repeat one another.
Memory: TypeAlias = dict[tuple[str, bool], list[safe_yaml.Document]]


def parse(
    data: bytes | str, origin: str, is_sketch: bool = False, memory: Memory | None = None
) -> list[Sourced]:
    """The documents, without the empty ones. Those of a scenario are always sketches."""
    # Every field that matters is ASCII, so a comment in a legacy code page need stop nothing.
    text = data if isinstance(data, str) else safe_yaml.to_text(data, "replace")
    # Files that were joined keep a byte order mark each, and DOS ends a file with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a\0")
    is_sketch = is_sketch or text.startswith(SCENARIO_KEY) or f"\n{SCENARIO_KEY}" in text
    documents: list[Sourced] = []
    lines_before = 0
    for piece in _pieces(text):
        whole = Sourced(None, origin, piece, lines_before, is_sketch=is_sketch)
        documents += _documents(whole, {} if memory is None else memory)
        lines_before += piece.count("\n")
    return documents


def _pieces(text: str) -> list[str]:
    """The documents, each of which can be parsed alone. Every line keeps its number."""
    if _JSON_START.match(text) or text.startswith("%") or "\n%" in text:
        return [text]
    starts = [0, *(match.start() + 1 for match in _SEPARATOR.finditer(text)), len(text)]
    pieces = [_abridged(text[start:end]) for start, end in pairwise(starts)]
    # The limit on what aliases may add is the whole file's.
    return ["".join(pieces)] if any(map(_ANCHOR.search, pieces)) else pieces


def _abridged(text: str) -> str:
    """Custom resources' schemas and statuses are most of many a repository, and are never read."""
    if text.startswith(_DEFINITION) or f"\n{_DEFINITION}" in text:
        return _without(text, "spec")
    is_custom = "\nstatus:" in text and _CUSTOM.search(text) and not _ANCHOR.search(text)
    return _without(text, "status") if is_custom else text


def _without(text: str, key: str) -> str:
    if (start := text.find(f"\n{key}:")) < 0:
        return text
    end = found.start() if (found := _UNINDENTED.search(text, start + 1)) else len(text)
    return text[:start] + "\n" * text.count("\n", start, end) + text[end:]


def parse_piece(whole: Sourced) -> list[safe_yaml.Document]:
    reading = safe_yaml.cautiously if whole.is_sketch else safe_yaml.as_kubectl
    try:
        found = _load(whole.text, reading)
    except safe_yaml.YamlError as error:
        place = Place(whole.origin, whole.lines_before + error.line)
        raise replace(whole, tracer=lambda _: place).error(str(error)) from None
    is_escaped = _SURROGATE_ESCAPE.search(whole.text)
    if is_escaped and _SURROGATE.search(json.dumps(found, ensure_ascii=False)):
        raise replace(whole, text="").error(
            "an escape from \\ud800 to \\udfff lacks its other half"
        )
    return found


def _documents(whole: Sourced, memory: Memory) -> Iterator[Sourced]:
    if (key := (whole.text, whole.is_sketch)) not in memory:
        memory[key] = parse_piece(whole)
    for index, (value, repeated) in enumerate(memory[key]):
        if value is not None:
            is_sketch = whole.is_sketch or is_scenario(value)
            document = replace(
                whole, value=value, document=index, repeated=repeated, is_sketch=is_sketch
            )
            _refuse_losses(document)
            yield document


def is_scenario(value: object) -> bool:
    """Also if its version is misspelt or missing, or it would be passed over in a folder."""
    if not isinstance(value, dict):
        return False
    steps = None if "kind" in value else value.get("steps")
    return SCENARIO_KEY in value or (
        isinstance(steps, list)
        and any(isinstance(step, dict) and {"send", "expect"} <= step.keys() for step in steps)
    )


def _refuse_losses(document: Sourced) -> None:
    """A repeated key passes, as in kubectl, unless a whole object or an expectation would go."""
    for field in document.repeated:
        if is_scenario(document.value):
            raise document.error("is given twice", *field)
        if field in (("kind",), ("metadata",)):
            raise document.error("is given twice; is a '---' missing between two objects?", *field)


def _load(text: str, reading: safe_yaml.Reading) -> list[safe_yaml.Document]:
    if not _JSON_START.match(text):
        if reading is safe_yaml.as_kubectl and (value := plain_yaml.load(text)):
            return [safe_yaml.Document(value, ())]
        return safe_yaml.load_all(text, _LIMITS, reading)
    too_deep = safe_yaml.YamlError(f"nested more than {MAX_DEPTH} levels deep", 1)
    try:
        values = list(_json_values(text))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        # JSON with comments, trailing commas or `---` between its objects is still YAML.
        try:
            return safe_yaml.load_all(text, _LIMITS, reading)
        except safe_yaml.YamlError:
            reason, line = getattr(error, "msg", error), getattr(error, "lineno", 1)
            raise safe_yaml.YamlError(f"not valid JSON: {reason}", line) from None
    if is_too_deep(values):
        raise too_deep
    return [safe_yaml.Document(value, ()) for value in values]


def _json_values(text: str) -> Iterator[Any]:
    """One value, or several in a row, as jq writes them."""
    decoder = json.JSONDecoder(parse_float=safe_yaml.read_float)
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value


def is_too_deep(values: list[Any]) -> bool:
    level: list[Any] = [values]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)
