"""Pieces of messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

from simulator.model.sourced import printable as printable

_LONGEST_QUOTE = 80


def nearest(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word[:_LONGEST_QUOTE].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence that says `word` is wrong."""
    near = nearest(word, known, cutoff=0.6)
    return f"; did you mean {near!r}?" if near else ""


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Collection[str], shown: int = 3) -> str:
    return first_of(names, len(names), shown)


def first_of(names: Iterable[str], count: int, shown: int) -> str:
    """As `some_of`, for `count` names that it would be wasteful to list."""
    listed = ", ".join(islice(names, shown))
    return listed if count <= shown else f"{listed} and {count - shown} more"


class Assumptions:
    """Gathers what was made up, one sentence for each kind of thing however often it happens."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, statement: str, subject: str) -> None:
        self._subjects.setdefault(statement, {})[subject] = None

    def sentences(self) -> list[str]:
        return [
            printable(f"{statement}: {some_of(subjects)}.")
            for statement, subjects in self._subjects.items()
        ]
