"""Finds the line of any field of a List whose text is too long to keep as it is."""

import zlib
from functools import lru_cache
from itertools import accumulate, pairwise

from proxy.safe_yaml import find_line
from simulator.inputs.long_lists.layout import Layout
from simulator.model.sourced import FieldPath, Place, Sourced

_BLOCK = 1 << 16


class ListTracer:
    """`frame` is the List without its items. Their text is compressed, as little is asked for."""

    def __init__(self, data: bytearray, layout: Layout, frame: Sourced, lines: list[int]) -> None:
        self._layout = layout
        self._frame = frame
        self._lines_before = lines
        with memoryview(data) as view:
            starts = range(0, len(data), _BLOCK)
            self._blocks = [zlib.compress(view[at : at + _BLOCK], 1) for at in starts]

    def __call__(self, path: FieldPath) -> Place:
        match path:
            case ("items", int(index), *field) if index < len(self._layout.spans):
                way = field if self._layout.is_json else [0, *field]
                line = find_line(self._text(*self._layout.spans[index]), 0, way)
                return Place(self._frame.origin, line and line + self._lines_before[index])
        return self._frame.locate(*path)

    def _text(self, start: int, end: int) -> str:
        first, skipped = divmod(start, _BLOCK)
        data = b"".join(map(_expanded, self._blocks[first : end // _BLOCK + 1]))
        return data[skipped : skipped + end - start].decode()


def lines_before_items(data: bytearray, layout: Layout) -> list[int]:
    """Last comes the number of those that end before the last item does."""
    marks = (0, *(start for start, _ in layout.spans), layout.spans[-1][1])
    return list(accumulate(data.count(b"\n", *stretch) for stretch in pairwise(marks)))


@lru_cache(maxsize=16)
def _expanded(block: bytes) -> bytes:
    return zlib.decompress(block)
