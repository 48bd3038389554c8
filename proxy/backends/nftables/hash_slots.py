"""Lays runs of hashes out as few elements: whole blocks where it can, and finer slots where not."""

from collections.abc import Iterator

from proxy.backends.nftables.pools import HASH_GRAINS
from proxy.plan.model import HASHES, Endpoint, Run

_WIDTHS = [HASHES // grain for grain in HASH_GRAINS]


def hash_slots(runs: tuple[Run, ...]) -> Iterator[tuple[int, int, Endpoint]]:
    """The index of a grain, a slot of that grain, and the slot's endpoint."""
    start = 0
    for end, endpoint in runs:
        while start < end:
            for index, width in enumerate(_WIDTHS):
                if start % width == 0 and start + width <= end:
                    yield index, start // width, endpoint
                    start += width
                    break
