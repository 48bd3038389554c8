"""Finds clients that one list of source ranges admits and another doesn't."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from proxy.net import Address, Cidr


def admitted_by_one(old: Sequence[Cidr], new: Sequence[Cidr]) -> tuple[list[Address], ...]:
    """Some that only `old` admits, and some that only `new` does. One must have a range."""
    samples = list(_samples([*old, *new]))
    return tuple(
        [each for each in samples if _admits(one, each) and not _admits(other, each)]
        for one, other in ((old, new), (new, old))
    )


def _samples(ranges: Sequence[Cidr]) -> Iterator[Address]:
    """From each of the stretches that the ranges' edges cut the address space into."""
    size = len(ranges[0].first)
    edges = {int.from_bytes(cidr.first) + step for cidr in ranges for step in (0, cidr.size)}
    for start, end in pairwise(sorted({0, 1 << 8 * size, *edges})):
        yield from (number.to_bytes(size) for number in ((start + end) // 2, start, end - 1))


def _admits(ranges: Sequence[Cidr], address: Address) -> bool:
    return not ranges or any(address in cidr for cidr in ranges)
