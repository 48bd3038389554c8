"""Sets of address ranges. The kernel holds a range as its start, and the address after its end."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TypeGuard

from proxy.kernel.netlink import attribute_map, be32, nested, read_attributes
from proxy.kernel.nftables.api import ElementKey, Elements, Span
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.data import write_data
from proxy.net import Family

_IS_END = be32(codes.ELEMENT_FLAGS, codes.ELEMENT_ENDS_INTERVAL)


def is_range(key: ElementKey, family: Family) -> TypeGuard[Span]:
    """Whether it spans addresses alone. A span of several fields is a single element."""
    return isinstance(key, Span) and len(key.first) == family.address_size


def write_range(span: Span) -> bytes:
    start = nested(codes.LIST_ITEM, nested(codes.ELEMENT_KEY, write_data(span.first)))
    if not span.last.strip(b"\xff"):
        return start  # No address comes after this one.
    end = nested(codes.ELEMENT_KEY, write_data(_step(span.last, 1)))
    return start + nested(codes.LIST_ITEM, end, _IS_END)


def read_ranges(element_lists: Iterable[bytes]) -> Elements:
    bounds = []
    for payload in element_lists:
        for _, element in read_attributes(payload):
            found = attribute_map(element)
            key = attribute_map(found.get(codes.ELEMENT_KEY, b"")).get(codes.DATA_VALUE, b"")
            flags = int.from_bytes(found.get(codes.ELEMENT_FLAGS, b""))
            bounds.append((key, not flags & codes.ELEMENT_ENDS_INTERVAL))
    # Where two ranges touch, the end of one sorts before the start of the other.
    return {
        Span(first, _step(after, -1) if after else b"\xff" * len(first)): None
        for (first, is_start), (after, _) in pairwise([*sorted(set(bounds)), (b"", False)])
        if is_start
    }


def _step(address: bytes, by: int) -> bytes:
    return (int.from_bytes(address) + by).to_bytes(len(address))
