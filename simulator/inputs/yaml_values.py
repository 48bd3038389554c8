"""YAML as Kubernetes reads it, within limits.

Values are built straight from the parser's events. PyYAML's own loaders recurse (libyaml's
crashes on deep input), let aliases multiply unseen, accept repeated keys, turn timestamps into
objects, and take several times as long.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import events

from simulator.inputs.limits import MAX_ALIASED_VALUES, MAX_DEPTH
from simulator.inputs.wording import quoted

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {
    spelling: value
    for value, words in ((None, "null ~"), (True, "true yes on"), (False, "false no off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]{1,30})|0x[0-9a-fA-F]{1,30}|0o[0-7]{1,30}|0|[1-9]\d{0,30})")
_FLOAT = re.compile(r"[-+]?(?:\.\d{1,30}|\d{1,30}(?:\.\d{0,30})?)(?:[eE][-+]?\d{1,2})?")
_STRING_TAGS = ("!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:binary")


class YamlError(ValueError):
    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


def load_all(text: str) -> list[Any]:
    """The value of each document, or YamlError."""
    try:
        return list(_Builder(text).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        reason = " ".join(filter(None, (error.problem, error.context)))
        raise YamlError(f"not valid YAML: {reason}", mark.line + 1 if mark else 1) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise YamlError(f"not valid YAML: {error.reason}", line) from None


def _plain_value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or not text.isascii():
        return text
    if integer := _INTEGER.fullmatch(text):
        return int(text, 8 if integer[1] else 0)
    return read_float(text) if _FLOAT.fullmatch(text) else text


def read_float(text: str) -> int | float:
    """kubectl sends 80.0 as 80."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _refuse(reason: str, event: Any) -> YamlError:
    return YamlError(reason, event.start_mark.line + 1)


class _Builder:
    def __init__(self, text: str) -> None:
        self._next: Any = _Parser(text).get_event
        # For each anchor: its value, how many values that holds, and how deep they go.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._written = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> Iterator[Any]:
        while event := self._next():
            if type(event) is events.DocumentStartEvent:
                self._anchors.clear()
                yield self._value(self._next(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._written_value(event, depth)
        if type(event) is events.AliasEvent:
            return self._alias(event, depth)
        before, deepest = self._written + self._aliased, self._deepest
        self._deepest = depth
        value = self._written_value(event, depth)
        size = self._written + self._aliased - before
        self._anchors[event.anchor] = value, size, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _written_value(self, event: Any, depth: int) -> Any:
        self._written += 1
        if type(event) is events.ScalarEvent:
            self._written += len(event.value) // 64
            is_text = event.tag in _STRING_TAGS if event.tag else event.style
            return event.value if is_text else _plain_value(event.value)
        if depth >= self._deepest:
            self._reach(depth + 1, event)
        if type(event) is events.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self._next()) is not events.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise _refuse(f"nested more than {MAX_DEPTH} levels deep", event)
        self._deepest = max(self._deepest, depth)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _refuse(f"no finished anchor is named {quoted(event.anchor)}", event)
        value, size, height = self._anchors[event.anchor]
        self._reach(depth + height, event)
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _refuse(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", event)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while type(event := self._next()) is not events.MappingEndEvent:
            is_bare = type(event) is events.ScalarEvent and event.anchor is None
            key = event.value if is_bare else self._unusual_key(event, depth)
            value = self._value(self._next(), depth)
            if key == "<<" and is_bare and not event.style:
                inherited |= _merged(value, event)
            elif key in mapping and mapping[key] != value:
                reason = f"{quoted(key)} is given twice; is a '---' missing between two objects?"
                raise _refuse(reason, event)
            else:
                mapping[key] = value
        return inherited | mapping if inherited else mapping

    def _unusual_key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            raise _refuse("a key must be text", event)
        return str(key)


def _merged(value: Any, event: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _refuse("'<<' takes a mapping or a list of mappings", event)
        merged |= source
    return merged
