"""Reads a file that is one long List an item at a time, so that a large cluster's export fits.

The result is that of `parse`, which is left whatever is unusual.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import msgspec

from proxy import safe_yaml
from simulator.inputs import plain_yaml
from simulator.inputs.limits import MAX_BYTES, MAX_DEPTH
from simulator.inputs.long_lists.layout import CutShortError, Layout, layout_of
from simulator.inputs.long_lists.lines import ListTracer, lines_before_items
from simulator.inputs.parsing import is_too_deep, parse, parse_piece
from simulator.model.sourced import FieldPath, InputError, Place, Sourced

# Takes the items, and a word for what is being done with them.
Progress: TypeAlias = Callable[[Sequence[Any], str], Iterable[Any]]

_FEWEST_BYTES = 1 << 20
# The List and its `items` are two levels.
_ITEM_DEPTH = MAX_DEPTH - 2
_ALIAS = re.compile(r"(?<![^\s\[{,:])\*[\w-]")
_decode = msgspec.json.Decoder(float_hook=safe_yaml.read_float).decode


class _UnusualError(Exception):
    pass


def silently(items: Sequence[Any], _: str) -> Iterable[Any]:
    return items


def read_long_list(data: bytearray, origin: str, progress: Progress) -> Sourced | None:
    """None if the UTF-8 `data` is anything else."""
    try:
        layout = layout_of(data) if len(data) >= _FEWEST_BYTES else None
        return layout and _ListReader(data, layout, origin).read(progress)
    except safe_yaml.YamlError as error:
        # What is not JSON may still be YAML, if it is short enough to be read whole.
        if len(data) <= MAX_BYTES and not isinstance(error, CutShortError):
            return None
        place = Place(origin, error.line)
        raise Sourced(None, origin, tracer=lambda _: place).error(str(error)) from None
    except _UnusualError:
        return None


class _ListReader:
    def __init__(self, data: bytearray, layout: Layout, origin: str) -> None:
        self._data = data
        self._layout = layout
        self._origin = origin
        self._lines_before = lines_before_items(data, layout)
        self._repeated: list[FieldPath] = []

    def read(self, progress: Progress) -> Sourced:
        frame = self._frame()
        kind = frame.value["kind"].removesuffix("List")
        read_item = self._json_item if self._layout.is_json else self._yaml_item
        indexes = progress(range(len(self._layout.spans)), f"Reading {self._origin}")
        items = [_packed(read_item(index), kind) for index in indexes]
        return Sourced(
            frame.value | {"items": items},
            self._origin,
            repeated=tuple(self._repeated),
            tracer=ListTracer(self._data, self._layout, frame, self._lines_before),
        )

    def _frame(self) -> Sourced:
        """The List without its items. Every line keeps its number."""
        spans, lines = self._layout.spans, self._lines_before
        head, tail = self._data[: spans[0][0]].decode(), self._data[spans[-1][1] :].decode()
        if "\r" in head.replace("\r\n", ""):
            raise _UnusualError  # Only line feeds have been counted.
        # A stand-in shows that what was cut out is the value of `items`, and the whole of it.
        stand_in = "0" if self._layout.is_json else f"{self._text(0).partition('-')[0]}- 0"
        try:
            found = parse(head + stand_in + "\n" * (lines[-1] - lines[0]) + tail, self._origin)
        except InputError:
            raise _UnusualError from None
        match found:
            case [Sourced({"items": [0], "kind": str(kind)}, repeated=(), is_sketch=False) as one]:
                if kind.endswith("List"):
                    return one
        raise _UnusualError

    def _text(self, index: int) -> str:
        start, end = self._layout.spans[index]
        return self._data[start:end].decode()

    def _json_item(self, index: int) -> Any:
        start, end = self._layout.spans[index]
        text = self._data[start:end]
        try:
            item = _decode(text)
        except (ValueError, RecursionError):
            raise _UnusualError from None
        may_be_deep = text.count(b"{") + text.count(b"[") > _ITEM_DEPTH
        if may_be_deep and is_too_deep([{"items": [item]}]):
            raise _UnusualError
        return item

    def _yaml_item(self, index: int) -> Any:
        text = self._text(index)
        items = plain_yaml.load(text) or self._unplain_items(text, index)
        if len(items) != 1:
            raise _UnusualError
        return items[0]

    def _unplain_items(self, text: str, index: int) -> Any:
        # An alias may be of another item's anchor, and the limit on them is the whole file's.
        if _ALIAS.search(text):
            raise _UnusualError
        piece = Sourced(None, self._origin, f"items:\n{text}", self._lines_before[index] - 1)
        try:
            (value, repeated), *others = parse_piece(piece)
        except InputError as error:
            # Quoted text may go on over a line that begins as an item does.
            if "end of stream" in str(error) and index + 1 < len(self._layout.spans):
                raise _UnusualError from None
            raise
        if others or len(value) != 1:
            raise _UnusualError
        self._repeated += [("items", index, *field[2:]) for field in repeated]
        return value["items"]


def _packed(item: Any, implied_kind: str) -> Any:
    """Running pods are most of an export, and take four times the room as Python's values."""
    if (
        type(item) is dict
        and (item.get("kind", implied_kind), item.get("apiVersion", "v1")) == ("Pod", "v1")
        and Sourced(item, "").was_applied
    ):
        for name in item.keys() & ("spec", "status"):
            item[name] = msgspec.Raw(msgspec.json.encode(item[name]))
    return item
