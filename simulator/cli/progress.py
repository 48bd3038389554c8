"""Shows on a terminal that a long run is going on."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from simulator.model.sourced import printable

T = TypeVar("T")

# About a second's work.
_FEWEST_WORTH_A_BAR = 300


def with_progress(items: Sequence[T], doing: str = "Walking") -> Iterable[T]:
    if not _is_worth_showing(len(items)):
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(printable(doing)), console=Console(stderr=True), transient=True)


def while_busy(doing: str, objects: int) -> AbstractContextManager[object]:
    """For work on so many objects that has no one loop to follow."""
    if not _is_worth_showing(objects):
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(doing, spinner="line")


def _is_worth_showing(count: int) -> bool:
    return count >= _FEWEST_WORTH_A_BAR and sys.stderr.isatty()
