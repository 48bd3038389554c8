"""Requests that Linux takes one at a time, going on after one that it refuses."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def try_each(items: Iterable[T], perform: Callable[[T], None]) -> None:
    refusals = []
    for item in items:
        try:
            perform(item)
        except OSError as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]
