"""Shares out the hashes of clients' addresses among endpoints, with no memory of earlier shares.

The hashes lie in blocks. Each endpoint bids for each block with a number that depends on those two
alone, and the highest bid wins, so an endpoint that comes or goes upsets few other blocks. One that
has reached its cap wins no more, and the rest of its last block goes to the next bidder.

Nodes agree only while they run the same arithmetic, so a release must never change it.
"""

import hashlib
import struct
from collections.abc import Sequence

from proxy.plan.model import HASH_BLOCKS, HASHES, Endpoint, Run

# Beyond this, an endpoint's share is too few hashes to be kept even.
MAX_HASHED_ENDPOINTS = 1000
# Of one Service in one family. Each costs the kernel an element for every block.
MAX_HASHED_FRONTENDS = 100

# As percentages of a fair share. A first round with a low cap keeps any endpoint from being idle.
_CAPS = (50, 119)
_BLOCK_SIZE = HASHES // HASH_BLOCKS
_unpack_bids = struct.Struct(f"!{HASH_BLOCKS}I").unpack


def share_out(hashes: range, endpoints: Sequence[Endpoint]) -> list[Run]:
    """The runs that cover `hashes`, in order. `endpoints` must be sorted."""
    free = {
        start // _BLOCK_SIZE: range(max(start, hashes.start), min(start + _BLOCK_SIZE, hashes.stop))
        for start in range(hashes.start - hashes.start % _BLOCK_SIZE, hashes.stop, _BLOCK_SIZE)
    }
    bids, held, runs = _bids(list(free), endpoints), [0] * len(endpoints), []
    for percent in _CAPS:
        cap = _cap(len(hashes), len(endpoints), percent)
        hungry = len(endpoints)
        for bid in bids:
            block, index = bid >> 16 & 0xFFFF, bid & 0xFFFF
            if held[index] < cap and (left := free.pop(block, None)):
                won = left[: cap - held[index]]
                held[index] += len(won)
                runs.append(Run(won.stop, endpoints[index]))
                if len(won) < len(left):
                    free[block] = left[len(won) :]
                hungry -= held[index] == cap
                if not (hungry and free):
                    break
    return _joined(sorted(runs))


def _cap(hashes: int, endpoints: int, percent: int) -> int:
    cap = hashes * percent // (100 * endpoints)
    return cap if percent < 100 else max(cap, -(-hashes // endpoints))


def _bids(blocks: list[int], endpoints: Sequence[Endpoint]) -> list[int]:
    """Highest first. Each also holds its block and its endpoint's index, in its low bits."""
    bids = []
    for index, each in enumerate(endpoints):
        amounts = _unpack_bids(hashlib.shake_128(each.address).digest(4 * HASH_BLOCKS))
        bids += [amounts[block] << 32 | block << 16 | index for block in blocks]
    return sorted(bids, reverse=True)


def _joined(runs: list[Run]) -> list[Run]:
    following = [each.endpoint for each in runs[1:]]
    return [
        run for run, after in zip(runs, [*following, None], strict=True) if run.endpoint != after
    ]
