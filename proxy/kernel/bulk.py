"""Many netlink requests to a system call, for the parts of the kernel that have no transactions.

Adding an ipset entry costs 6 microseconds of CPU this way, and 700 through pyroute2 0.9.
"""

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from proxy.kernel.netlink import ERROR, NetlinkSocket, message

T = TypeVar("T")
# A message's type, flags and payload.
Request: TypeAlias = tuple[int, int, bytes]

# Were every one refused, the answers would still fit the default receive buffer.
_REQUESTS_PER_CALL = 128


def request_each(
    socket: NetlinkSocket,
    items: Sequence[T],
    encode: Callable[[T], Request],
    is_excused: Callable[[T, int], bool] = lambda item, code: False,
) -> list[T]:
    """Make a request for every item, in order. Then raise the first refusal, naming its item.

    Returns the items whose refusal `is_excused`, given its errno.
    """
    refusals: list[tuple[T, int]] = []
    for start in range(0, len(items), _REQUESTS_PER_CALL):
        sent, messages = {}, []
        for item in items[start : start + _REQUESTS_PER_CALL]:
            sequence = socket.next_sequence()
            kind, flags, payload = encode(item)
            sent[sequence] = item
            messages.append(message(kind, flags, sequence, payload))
        socket.send(b"".join(messages))
        for reply in socket.queued():
            if reply.type == ERROR and reply.errno and reply.sequence in sent:
                refusals.append((sent[reply.sequence], reply.errno))
    for item, code in refusals:
        if not is_excused(item, code):
            raise OSError(code, f"{item}: {os.strerror(code)}")
    return [item for item, _ in refusals]
