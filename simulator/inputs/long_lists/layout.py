"""Finds where the items of a List lie in its UTF-8 text, without reading them."""

import re
from itertools import pairwise
from typing import NamedTuple

import msgspec

from proxy.safe_yaml import YamlError

# The fields that kubectl and the API server put before `items` are short.
_LONGEST_HEAD = 1 << 16
_JSON_HEAD = re.compile(rb'\s*\{\s*(?:"[^[]*?)?"items"\s*:\s*\[')
_YAML_HEAD = re.compile(rb"^items:\r?\n(?:#.*\n|\r?\n)*(?=( *)- )", re.M)
_YAML_TAIL = re.compile(rb"\n(?![\s#]|- )")
_BETWEEN = re.compile(rb"[\s,]*")
_AT_BYTE = re.compile(r"(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\))?")


class Layout(NamedTuple):
    is_json: bool
    # Where each item starts and ends.
    spans: list[tuple[int, int]]


class CutShortError(YamlError):
    """As an export is when it is interrupted. No other reader would make more of it."""


class _JsonList(msgspec.Struct):
    items: list[msgspec.Raw]


def begins_a_list(data: bytes | bytearray) -> bool:
    return bool(_JSON_HEAD.match(data, 0, _LONGEST_HEAD) or _yaml_head(data))


def layout_of(data: bytearray) -> Layout | None:
    """Nothing is sure until the items, and the text without them, have been parsed."""
    if head := _JSON_HEAD.match(data, 0, _LONGEST_HEAD):
        spans = _json_spans(data, head.end())
        return Layout(True, spans) if spans else None
    if head := _yaml_head(data):
        return Layout(False, _yaml_spans(data, head.end(), head[1]))
    return None


def _yaml_head(data: bytes | bytearray) -> re.Match[bytes] | None:
    return _YAML_HEAD.search(data, 0, _LONGEST_HEAD)


def _json_spans(data: bytearray, end: int) -> list[tuple[int, int]]:
    spans = []
    for item in _json_items(data):
        start = between.end() if (between := _BETWEEN.match(data, end)) else end
        if not data.startswith(item, start):
            return []
        spans.append((start, end := start + len(item)))
    return spans


def _json_items(data: bytearray) -> list[msgspec.Raw]:
    try:
        return msgspec.json.decode(data, type=_JsonList).items
    except (msgspec.ValidationError, RecursionError):
        return []
    except msgspec.DecodeError as error:
        found = _AT_BYTE.fullmatch(str(error))
        if not found or not found[2]:
            raise CutShortError("not valid JSON: it is cut short", data.count(b"\n") + 1) from None
        line = data.count(b"\n", 0, int(found[2])) + 1
        raise YamlError(f"not valid JSON: {found[1]}", line) from None


def _yaml_spans(data: bytearray, start: int, indentation: bytes) -> list[tuple[int, int]]:
    end = tail.end() if (tail := _YAML_TAIL.search(data, start)) else len(data)
    dashes = re.compile(b"\n%b- " % indentation).finditer(data, start, end)
    return list(pairwise((start, *(each.start() + 1 for each in dashes), end)))
