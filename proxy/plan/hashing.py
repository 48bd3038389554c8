"""Shares out the hashes of clients' addresses among endpoints, with no memory of earlier shares.

The hashes lie in blocks. Each endpoint bids for each block with a number that depends on those two
alone, and the highest bid wins, so an endpoint that comes or goes upsets few other blocks. One that
has reached its cap wins no more, and the rest of its last block goes to the next bidder.

Nodes agree only while they run the same arithmetic, so a release must never change it.
"""

import hashlib
import struct
from bisect import insort
from collections.abc import Sequence

from proxy.plan.model import HASH_BLOCKS, HASHES, Endpoint, Run

# Beyond this, an endpoint's share is too few hashes to be kept even.
MAX_HASHED_ENDPOINTS = 1000
# Of one Service in one family. Each costs the kernel an element for every block.
MAX_HASHED_FRONTENDS = 100

# As percentages of a fair share. A first round with a low cap keeps any endpoint from being idle.
_CAPS = (50, 119)
_BLOCK_SIZE = HASHES // HASH_BLOCKS
_BOUNDS = list(range(0, HASHES + 1, _BLOCK_SIZE))
_unpack_bids = struct.Struct(f"!{HASH_BLOCKS}Q").unpack
# A bid has 8 bytes: 4 for the amount, 2 for its block, and 2 for its endpoint's index.
_BLANK_BIDS = b"".join(struct.pack("!4xH2x", block) for block in range(HASH_BLOCKS))


def share_out(hashes: range, endpoints: Sequence[Endpoint]) -> list[Run]:
    """The runs that cover `hashes`, in order. `endpoints` must be sorted."""
    auction = _Auction(hashes, endpoints)
    for percent in _CAPS:
        cap = len(hashes) * percent // (100 * len(endpoints))
        auction.hold(cap if percent < 100 else max(cap, -(-len(hashes) // len(endpoints))))
    # By the end of each lot, its winner. Neighbours with one winner make one run.
    ends = sorted(auction.winners)
    winners = [*map(auction.winners.__getitem__, ends), -1]
    return [
        Run(end, endpoints[winner])
        for end, winner, following in zip(ends, winners, winners[1:], strict=False)
        if winner != following
    ]


class _Auction:
    def __init__(self, hashes: range, endpoints: Sequence[Endpoint]) -> None:
        self.winners: dict[int, int] = {}
        self._held = [0] * len(endpoints)
        self._bids = list(map(_bids_of, endpoints, range(len(endpoints))))
        # By block, its first hash that is not yet sold, and its end.
        first, last = hashes.start // _BLOCK_SIZE, (hashes.stop - 1) // _BLOCK_SIZE
        self._starts, self._stops = _BOUNDS[:-1], _BOUNDS[1:]
        self._starts[first], self._stops[last] = hashes.start, hashes.stop
        # The highest bid for each block that is not sold out.
        self._highest = sorted(list(map(max, zip(*self._bids, strict=True)))[first : last + 1])

    def hold(self, cap: int) -> None:
        """Take the bids, highest first, until all is sold or every endpoint has `cap` hashes."""
        held, starts, stops, winners = self._held, self._starts, self._stops, self.winners
        hungry = {index: bids for index, bids in enumerate(self._bids) if held[index] < cap}
        queue = [bid for bid in self._highest if starts[at := bid >> 16 & 0xFFFF] < stops[at]]
        while queue and hungry:
            bid = queue.pop()
            block, index = bid >> 16 & 0xFFFF, bid & 0xFFFF
            stop = stops[block]
            if index in hungry:
                end = starts[block] + cap - held[index]
                if end > stop:
                    end = stop
                else:
                    del hungry[index]
                held[index] += end - starts[block]
                starts[block], winners[end] = end, index
            if starts[block] < stop and hungry:
                insort(queue, max([bids[block] for bids in hungry.values()]))


def _bids_of(endpoint: Endpoint, index: int) -> tuple[int, ...]:
    """One for each block. They are laid out as bytes, which is many times quicker than a loop."""
    bids = bytearray(_BLANK_BIDS)
    words = memoryview(bids).cast("I")
    words[::2] = memoryview(hashlib.shake_128(endpoint.address).digest(4 * HASH_BLOCKS)).cast("I")
    bids[6::8], bids[7::8] = (bytes([each]) * HASH_BLOCKS for each in divmod(index, 256))
    return _unpack_bids(bids)
