"""Tells a slip of the finger from another name."""

import re
from itertools import zip_longest

_SHORTEST = 3


def is_slip(one: str, other: str) -> bool:
    """They differ only in case and punctuation, or by one letter, or by two that changed places.

    `db-1` and `db-2` are siblings, and so are `shard-a` and `shard-b`.
    """
    if one == other:
        return False
    if _bare(one) == _bare(other):
        return True
    if max(len(one), len(other)) < _SHORTEST or _stem(one) == _stem(other):
        return False
    start = next(index for index, (a, b) in enumerate(zip_longest(one, other)) if a != b)
    first, second = one[start:], other[start:]
    is_swap = first[:2] == second[1::-1] and first[2:] == second[2:]
    return is_swap or first[1:] == second[1:] or first[1:] == second or first == second[1:]


def _bare(name: str) -> str:
    return re.sub(r"[-_.]", "", name.casefold())


def _stem(name: str) -> str:
    return re.sub(r"\d+|(?<=[-_.])[a-z]$", "", name)
