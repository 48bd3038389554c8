"""A progress bar for long runs."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

# About a second's work.
_FEWEST_WORTH_A_BAR = 300


def with_progress(items: Sequence[T]) -> Iterable[T]:
    if len(items) < _FEWEST_WORTH_A_BAR or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, "Walking", console=Console(stderr=True), transient=True)
