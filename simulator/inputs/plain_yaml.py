"""Reads the block YAML that kubectl prints a line at a time, three times as fast as `safe_yaml`.

The benchmark's export-200x3-on-20.yaml (2.9 MB) is read in 0.27 s of CPU this way, in 0.88 s by
`safe_yaml` alone, and in 1.3 s by PyYAML's CSafeLoader. libyaml is quick, but Python has to handle
two of its events for each line. Here a line that has been seen before costs one look-up.

Only the plainest lines are understood: an entry with any other goes to `safe_yaml`, and so does the
whole document if there is any doubt, or any fault to report.
"""

import re
from contextlib import suppress
from typing import Any, TypeAlias

from proxy import safe_yaml

# A line's rank, key and value. Its rank is twice its indentation, and one more after a dash, so
# that all the lines of an entry rank above its first.
_Row: TypeAlias = tuple[int, str | None, Any]

_WORD = r"[!-9;-~]"  # any visible character but the colon
_LINE = re.compile(
    rf"""([ ]*)(-[ ])?
    (?: ([A-Za-z.][!-~]{{0,200}}): (?:[ ]|(?=\r?$)) )?
    ( [\w/.]{_WORD}*+ (?: (?::++|[ ]++(?!\#)) {_WORD}++ )*+
    | "[ !\#-\[\]-~]*" | '[ -&(-~]*' | \{{\}} | \[\] )?
    \r?""",
    re.VERBOSE | re.ASCII,
)
_KEY = re.compile(r""" *(?:[\w./$][!-~]*|"[^"\\]*"|'[^']*'):(?:\s|$)""")
_ODD_BREAK = re.compile(r"\r(?!\n)|[\x85\u2028\u2029\ufeff]")
_PREAMBLE = re.compile(r"(?:---\r?\n)?(?:(?:#[ -~]*)?\r?\n)*")
# In a row, a type stands for its empty value, which is made anew for each use. A key with
# nothing after it is null, unless its value is on the lines below.
_BELOW = type(None)
_EMPTY = {"{}": dict, "[]": list}
# The line is not for this module to read.
_HARD = object()
_END: _Row = (-1, None, None)
# What a comment or a blank line means depends on the entry above it, so it counts as part of that.
_FILLER: _Row = (1 << 30, None, _HARD)
_HIGHEST_RANK = 100
# With the above, these keep within the limits of a whole file.
_LIMITS = safe_yaml.Limits(depth=50, aliased=0)
_MOST_ROWS = 50_000


class _DoubtError(Exception):
    pass


class _Rows(dict[str, _Row]):
    def __missing__(self, line: str) -> _Row:
        if len(self) > _MOST_ROWS:
            self.clear()
        row = self[line] = _row(line)
        return row


_ROWS = _Rows()


def load(text: str) -> Any:
    """What `safe_yaml` would make of one document, or None if it has to be asked."""
    preamble = _PREAMBLE.match(text)
    *lines, rest = text[preamble.end() if preamble else 0 :].split("\n")
    with suppress(_DoubtError, safe_yaml.YamlError):
        if lines and not rest:
            value, end = _Reader(lines).collection(0)
            return value if end == len(lines) else None
    return None


def _row(line: str) -> _Row:
    if found := _LINE.fullmatch(line):
        spaces, dash, key, text = found.groups()
        rank = 2 * len(spaces) + bool(dash)
        is_text = key is None or safe_yaml.as_kubectl(key) is key
        if (key or (dash and text)) and is_text and rank <= _HIGHEST_RANK:
            return rank, key, _scalar(text) if text else _BELOW
    content = line.lstrip(" ")
    if content[:1] in ("", "#", "\r", "\t"):
        return _FILLER
    return 2 * (len(line) - len(content)) + (content[:2] in ("-", "- ", "-\r")), None, _HARD


def _scalar(text: str) -> Any:
    if text[0] in "\"'":
        return text[1:-1]
    return _EMPTY.get(text) or safe_yaml.as_kubectl(text)


class _Reader:
    """Each method takes the number of a line, and returns that of the next which is unread."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._rows = [*map(_ROWS.__getitem__, lines), _END]

    def collection(self, at: int) -> tuple[Any, int]:
        rows = self._rows
        rank = rows[at][0]
        if rank % 2 == 0:
            return self._mapping(at, rank)
        items = []
        while rows[at][0] == rank:
            _, key, value = rows[at]
            if key is not None:
                value, at = self._mapping(at, rank + 3)
            elif value is _HARD or rows[at + 1][0] > rank:
                value, at = self._hard_item(at, rank)
            else:
                value, at = value() if type(value) is type else value, at + 1
            items.append(value)
        return items, at

    def _mapping(self, at: int, rank: int) -> tuple[dict[str, Any], int]:
        rows = self._rows
        mapping: dict[str, Any] = {}
        _, key, value = rows[at]
        while True:
            row = rows[at + 1]
            if key is not None and row[0] <= rank:
                value, at = value() if type(value) is type else value, at + 1
            elif key is not None and value is _BELOW and self._opens(row):
                value, at = self.collection(at + 1)
                row = rows[at]
            else:
                key, value, at = self._hard_entry(at, rank)
                row = rows[at]
            if key in mapping or row[0] > rank:
                raise _DoubtError
            mapping[key] = value
            if row[0] < rank:
                return mapping, at
            _, key, value = row

    @staticmethod
    def _opens(row: _Row) -> bool:
        """Whether it must be the first line of a collection."""
        return row[1] is not None or (row[0] % 2 == 1 and row[0] <= _HIGHEST_RANK)

    def _hard_item(self, at: int, rank: int) -> tuple[Any, int]:
        found, end = self._ask(self._lines[at], at, rank)
        if type(found) is not list or len(found) != 1:
            raise _DoubtError
        return found[0], end

    def _hard_entry(self, at: int, rank: int) -> tuple[str, Any, int]:
        line = self._lines[at]
        first = line.replace("-", " ", 1) if self._rows[at][0] % 2 else line
        found, end = self._ask(first, at, rank)
        # A merge or an explicit key bears on the entries around it.
        if type(found) is not dict or len(found) != 1 or not _KEY.match(first):
            raise _DoubtError
        ((key, value),) = found.items()
        return key, value, end

    def _ask(self, first: str, at: int, rank: int) -> tuple[Any, int]:
        """The collection that one entry makes on its own."""
        end = at + 1
        while self._rows[end][0] > rank:
            end += 1
        text = "\n".join((first, *self._lines[at + 1 : end], ""))
        if _ODD_BREAK.search(text):
            raise _DoubtError
        found = safe_yaml.load_all(text, _LIMITS)
        if len(found) != 1 or found[0].repeated:
            raise _DoubtError
        return found[0].value, end
