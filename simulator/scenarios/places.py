"""Says where in a scenario an error is."""

from collections.abc import Iterator
from contextlib import contextmanager

from simulator.model.cluster import InputError


@contextmanager
def at(place: str, *, unless_placed: bool = False) -> Iterator[None]:
    """Put the place in front of any input error raised inside.

    With `unless_placed`, an error that already starts with it is left alone.
    """
    try:
        yield
    except InputError as error:
        if unless_placed and str(error).startswith(place):
            raise
        raise InputError(f"{place}: {error}") from None
