"""Pieces of error messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from simulator.cluster import InputError


def did_you_mean(word: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower)
    return f"; did you mean {' or '.join(by_lower[name] for name in near)}?" if near else ""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
