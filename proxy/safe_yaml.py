"""The one YAML loader: YAML as Kubernetes reads it, within limits.

Values are built straight from the parser's events. PyYAML's own loaders recurse (libyaml's
crashes on deep input), let aliases multiply unseen, read scalars otherwise than Go does, and take
several times as long.
"""

import codecs
import json
import math
import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import yaml
from yaml import events

# The way from a value to one of those inside it.
FieldPath: TypeAlias = tuple[str | int, ...]
# What a value that has no quotes stands for.
Reading: TypeAlias = Callable[[str], Any]

# Like Go's parser and unlike the pure Python one, libyaml takes JSON that is indented with tabs.
_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {
    spelling: value
    for value, words in ((None, "null ~"), (True, "true yes y on"), (False, "false no n off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]+)|0x[0-9a-f]+|0o[0-7]+|0b[01]+|0|[1-9]\d*)", re.I)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?\d+)?")
_RARE_SPELLING = re.compile(r"[ynYN]|[-+]?0[bBXO].*|.*_.*|[-+.\d]+[eE][-+]?\d{3,}|\d{32,}")
_ADVICE = (
    (r"\{\{", "if this is a template, render it first (helm template)"),
    (r"^ *\t", "a tab is used for indentation, where YAML needs spaces"),
    (r"^```", "remove the Markdown fence"),
    (r"^\s*//", "comments begin with #, not //"),
    ("\xa0", "replace the no-break spaces with plain ones"),
)


class Limits(NamedTuple):
    depth: int
    # The values that aliases may add. Long text counts as one value for each 64 characters.
    aliased: int = 2_000_000


class Document(NamedTuple):
    value: Any
    # The fields that were given twice, differently. As in kubectl, the later one counts.
    repeated: tuple[FieldPath, ...]


class YamlError(ValueError):
    """It never quotes the line, which may hold a secret."""

    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


def decoder_for(start: bytes, errors: str) -> codecs.IncrementalDecoder:
    """YAML has JSON's encodings: UTF-8, 16 and 32, with a byte order mark or without."""
    return codecs.getincrementaldecoder(json.detect_encoding(start))(errors)


def to_text(content: bytes, errors: str = "strict") -> str:
    return decoder_for(content, errors).decode(content, final=True)


def as_kubectl(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or len(text) > 400 or not text.isascii():
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer[1] else 0)
    return read_float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def cautiously(text: str) -> Any:
    """As kubectl does, but `y`, `n`, `1_0` and the like stay text, and merges yield."""
    return text if _RARE_SPELLING.fullmatch(text) else as_kubectl(text)


def verbatim(text: str) -> str | None:
    """For a reader that knows each field's type."""
    return None if _WORDS.get(text, text) is None else text


def read_float(text: str) -> int | float:
    """kubectl sends 80.0 as 80."""
    number = float(text)
    return int(number) if number.is_integer() else number


def without_nulls(value: Any) -> Any:
    """To Go, a field that is null is not set."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [without_nulls(each) for each in value if each is not None]
    return value


def load_all(content: str | bytes, limits: Limits, reading: Reading = as_kubectl) -> list[Document]:
    """Each document, even an empty one, or YamlError."""
    try:
        text = content if isinstance(content, str) else to_text(content)
        return list(_Builder(text, limits, reading).documents())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError("not UTF-8 text; save the file as UTF-8", line) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        reason = " ".join(filter(None, ("not valid YAML:", error.problem, error.context)))
        line = mark.line + 1 if mark else 1
    except yaml.reader.ReaderError as error:
        reason = f"not valid YAML: {error.reason}"
        line = text.encode()[: error.position].count(b"\n") + 1
    except YamlError as error:
        reason, line = str(error), error.line
    # The parser often notices a line or two late.
    nearby = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    advice = next((f"; {advice}" for sign, advice in _ADVICE if re.search(sign, nearby, re.M)), "")
    raise YamlError(reason + advice, line)


def _refuse(reason: str, event: Any) -> YamlError:
    return YamlError(reason, event.start_mark.line + 1)


class _Builder:
    def __init__(self, text: str, limits: Limits, reading: Reading) -> None:
        self._next: Any = _Parser(text).get_event
        self._limits = limits
        self._reading = reading
        # For each anchor: its value, how many values that holds, and how deep they go.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._repeated: list[FieldPath] = []
        self._written = self._aliased = self._deepest = 0

    def documents(self) -> Iterator[Document]:
        while event := self._next():
            if type(event) is events.DocumentStartEvent:
                self._anchors, self._repeated = {}, []
                yield Document(self._value(self._next(), ()), tuple(self._repeated))

    def _value(self, event: Any, path: FieldPath) -> Any:
        if event.anchor is None:
            return self._written_value(event, path)
        if type(event) is events.AliasEvent:
            return self._alias(event, len(path))
        before, deepest = self._written + self._aliased, self._deepest
        self._deepest = len(path)
        value = self._written_value(event, path)
        size = self._written + self._aliased - before
        self._anchors[event.anchor] = value, size, self._deepest - len(path)
        self._deepest = max(deepest, self._deepest)
        return value

    def _written_value(self, event: Any, path: FieldPath) -> Any:
        self._written += 1
        if type(event) is events.ScalarEvent:
            self._written += len(event.value) // 64
            if event.tag:
                return self._tagged(event.tag.removeprefix("tag:yaml.org,2002:"), event)
            return event.value if event.style else self._reading(event.value)
        if len(path) >= self._deepest:
            self._reach(len(path) + 1, event)
        if type(event) is events.MappingStartEvent:
            return self._mapping(path)
        items: list[Any] = []
        while type(event := self._next()) is not events.SequenceEndEvent:
            items.append(self._value(event, (*path, len(items))))
        return items

    def _tagged(self, tag: str, event: Any) -> Any:
        if tag != "binary" or self._reading is verbatim:
            return event.value if tag in ("!", "str") else self._reading(event.value)
        try:
            return b64decode(event.value).decode(errors="replace")
        except ValueError:
            raise _refuse("a !!binary value is not base64", event) from None

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._limits.depth:
            raise _refuse(f"nested more than {self._limits.depth} levels deep", event)
        self._deepest = max(self._deepest, depth)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _refuse(f"no finished anchor is named {event.anchor[:80]!r}", event)
        value, size, height = self._anchors[event.anchor]
        self._reach(depth + height, event)
        self._aliased += size
        if self._aliased > self._limits.aliased:
            raise _refuse(f"aliases expand to more than {self._limits.aliased:,} values", event)
        return value

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while type(event := self._next()) is not events.MappingEndEvent:
            # Most keys and values are plain words, and calls for those took half of the time.
            is_word = type(event) is events.ScalarEvent and event.anchor is event.tag is None
            key = event.value if is_word else ""
            if key in _WORDS or key[0] in _NUMBER_STARTS:
                key = self._key(event, path)
            inner = self._next()
            if type(inner) is events.ScalarEvent and inner.anchor is inner.tag is None:
                self._written += 2 + (len(key) + len(inner.value)) // 64
                value = inner.value if inner.style else self._reading(inner.value)
            else:
                self._written += 1 + len(key) // 64
                value = self._value(inner, (*path, key))
            if key == "<<" and not getattr(event, "style", ""):
                inherited |= (merged := _merged(value, event))
                # Unlike the standard, Go lets a merge override the keys that stand above it.
                if self._reading is not cautiously:
                    mapping = {name: each for name, each in mapping.items() if name not in merged}
                continue
            if key in mapping and mapping[key] != value:
                self._repeated.append((*path, key))
            mapping[key] = value
        return inherited | mapping if inherited else mapping

    def _key(self, event: Any, path: FieldPath) -> str:
        key = self._value(event, (*path, ""))
        if type(key) is str:
            return key
        if isinstance(key, dict | list):
            raise _refuse("a key must be text", event)
        is_read = self._reading is as_kubectl or type(event) is events.AliasEvent
        return json.dumps(key) if is_read else str(event.value)


def _merged(value: Any, event: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _refuse("'<<' takes a mapping or a list of mappings", event)
        merged |= source
    return merged


# A value's line, and the same for each value inside it.
_Lines: TypeAlias = tuple[int, dict[str | int, "_Lines"]]


def find_line(text: str, document: int, path: Sequence[str | int]) -> int | None:
    """The line of the value at `path`, or of as much of `path` as exists."""
    found = _lines_in(text).get(document)
    for step in path:
        if not found or step not in found[1]:
            break
        found = found[1][step]
    return found[0] if found else None


@lru_cache(maxsize=64)
def _lines_in(text: str) -> dict[str | int, _Lines]:
    next_event = _Parser(text).get_event

    def inside(start: Any) -> dict[str | int, _Lines]:
        found: dict[str | int, _Lines] = {}
        is_mapping = type(start) is events.MappingStartEvent
        while isinstance(start, events.CollectionStartEvent | events.StreamStartEvent):
            if isinstance(first := next_event(), events.CollectionEndEvent | events.StreamEndEvent):
                break
            if not isinstance(first, events.DocumentStartEvent | events.DocumentEndEvent):
                step = getattr(first, "value", "") if is_mapping else len(found)
                found[step] = (
                    first.start_mark.line + 1,
                    inside(next_event() if is_mapping else first),
                )
        return found

    try:
        return inside(next_event())
    except yaml.YAMLError:
        # Some JSON is not YAML.
        return {}
