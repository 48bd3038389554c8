"""Set elements, which are nearly all of a large table.

Most are a plain key with plain data or none. All of those in one set have the same attribute
headers around them, so the headers are worked out once, in writing and in reading.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from proxy.kernel.netlink import (
    MAX_ATTRIBUTE_SIZE,
    attribute,
    attribute_map,
    be64,
    nested,
    read_attributes,
)
from proxy.kernel.nftables.api import ElementData, ElementKey, Elements, Expiring, Span, comment_of
from proxy.kernel.nftables.rules import Verdict, VerdictKind, padded
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.data import read_data, write_data
from proxy.kernel.nftables.wire.ranges import is_range, write_range
from proxy.kernel.nftables.wire.userdata import read_comment, write_comment
from proxy.net import Family

# A value lies behind two headers: its own, and that of the attribute that wraps it.
_HEADERS_SIZE = 8
# Room for the list's own header and for one more element of the largest kind.
_LIST_LIMIT = MAX_ATTRIBUTE_SIZE - 1024


class _Layout(NamedTuple):
    """Where a plain element's key and data lie."""

    size: int
    key: slice
    data: slice | None


def write_element_lists(
    elements: Mapping[ElementKey, ElementData], family: Family
) -> Iterator[bytes]:
    """An attribute's length has 16 bits, so a long list becomes several, one for each message."""
    keys, values = _alike(elements), _alike(elements.values())
    if keys and values:
        lists = _write_plain(keys, values)
    elif keys and not any(elements.values()):
        lists = _write_plain(keys, [b""] * len(keys))
    else:
        lists = _gather(_write_any(key, data, family) for key, data in elements.items())
    return (nested(codes.ELEMENT_LIST, each) for each in lists)


def write_expiring_lists(timeout_ms: int, ms_left: Mapping[bytes, int]) -> Iterator[bytes]:
    timeout = be64(codes.ELEMENT_TIMEOUT, timeout_ms)
    lists = _gather(
        nested(
            codes.LIST_ITEM,
            nested(codes.ELEMENT_KEY, write_data(key)),
            timeout,
            be64(codes.ELEMENT_EXPIRATION, min(left, timeout_ms)),
        )
        for key, left in ms_left.items()
    )
    return (nested(codes.ELEMENT_LIST, each) for each in lists)


def read_expiring_list(payload: bytes) -> Iterator[tuple[bytes, Expiring]]:
    for _, element in read_attributes(payload):
        attributes = attribute_map(element)
        key, data = (
            attribute_map(attributes.get(kind, b"")).get(codes.DATA_VALUE)
            for kind in (codes.ELEMENT_KEY, codes.ELEMENT_DATA)
        )
        if key and (left := int.from_bytes(attributes.get(codes.ELEMENT_EXPIRATION, b""))):
            yield key, Expiring(data, left, _packets(attributes.get(codes.ELEMENT_EXPRESSION)))


def _packets(counter: bytes | None) -> int:
    if not counter:
        return 0
    figures = attribute_map(attribute_map(counter).get(codes.EXPRESSION_DATA, b""))
    return int.from_bytes(figures.get(codes.COUNTER_PACKETS, b""))


def read_element_list(payload: bytes, into: Elements) -> int:
    """Returns how many the list held."""
    plain: _Layout | None = None
    listed = read_attributes(payload)
    for _, element in listed:
        if plain is not None and len(element) == plain.size:
            into[element[plain.key]] = plain.data and element[plain.data]
            continue
        key, data = _read_element(element)
        into[key] = data
        if isinstance(key, bytes) and isinstance(data, bytes | None):
            plain = _plain_layout(element, key, data)
    return len(listed)


def _alike(things: Collection[Any]) -> list[bytes] | None:
    """The things, if there are any and all are bytes of one size."""
    are_alike = set(map(type, things)) == {bytes} and len(set(map(len, things))) == 1
    return list(things) if are_alike else None


def _write_plain(keys: list[bytes], values: list[bytes]) -> Iterator[bytes]:
    head, middle, tail = _frame(len(keys[0]), len(values[0]))
    bodies = map(middle.join, zip(keys, values, strict=True))
    count = _LIST_LIMIT // len(head + keys[0] + middle + values[0] + tail)
    while some := list(islice(bodies, count)):
        yield head + (tail + head).join(some) + tail


def _gather(written: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for element in written:
        pending += element
        if len(pending) > _LIST_LIMIT:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _write_any(key: ElementKey, data: ElementData, family: Family) -> bytes:
    if isinstance(key, bytes) and isinstance(data, str) and data:
        return _write_commented(key, data)
    if isinstance(key, bytes) and isinstance(data, Verdict) and data.comment:
        return _write_commented(key, data.comment, data.kind, data.chain)
    return write_range(key) if is_range(key, family) else _write_element(key, data)


def _write_element(key: ElementKey, data: ElementData) -> bytes:
    parts = [nested(codes.ELEMENT_KEY, write_data(key.first if isinstance(key, Span) else key))]
    if isinstance(key, Span):
        parts.append(nested(codes.ELEMENT_KEY_END, write_data(key.last)))
    if isinstance(data, bytes | Verdict):
        parts.append(nested(codes.ELEMENT_DATA, write_data(data)))
    if comment := comment_of(data):
        parts.append(attribute(codes.ELEMENT_USERDATA, write_comment(comment)))
    return nested(codes.LIST_ITEM, *parts)


def _write_commented(
    key: bytes, comment: str, kind: VerdictKind | None = None, chain: str = ""
) -> bytes:
    """As `_write_element` would. Each frontend has one, and few differ but in key and comment."""
    encoded = comment.encode()
    head, middle, tail = _commented_frame(len(key), kind, chain, len(encoded))
    return b"".join((head, key, middle, encoded, tail))


@lru_cache(maxsize=1024)
def _commented_frame(
    key_size: int, kind: VerdictKind | None, chain: str, comment_size: int
) -> tuple[bytes, bytes, bytes]:
    comment = "?" * comment_size
    data = comment if kind is None else Verdict(kind, chain, comment)
    sample = _write_element(bytes(key_size), data)
    key_start, comment_end = 4 + _HEADERS_SIZE, sample.rindex(b"?") + 1
    return (
        sample[:key_start],
        sample[key_start + key_size : comment_end - comment_size],
        sample[comment_end:],
    )


@cache
def _frame(key_size: int, data_size: int) -> tuple[bytes, bytes, bytes]:
    """What comes before a plain element's key, between its key and data, and after its data."""
    sample = _write_element(bytes(key_size), bytes(data_size) or None)
    key_start = 4 + _HEADERS_SIZE
    data_start = len(sample) - padded(data_size)
    return (
        sample[:key_start],
        sample[key_start + key_size : data_start],
        sample[data_start + data_size :],
    )


def _read_element(element: bytes) -> tuple[ElementKey, ElementData]:
    attributes = attribute_map(element)
    comment = read_comment(attributes.get(codes.ELEMENT_USERDATA, b""))
    held = attributes.get(codes.ELEMENT_DATA)
    data = read_data(held, comment) if held else comment or None
    # A catch-all element has no key.
    key = attribute_map(attributes.get(codes.ELEMENT_KEY, b"")).get(codes.DATA_VALUE, b"")
    if codes.ELEMENT_KEY_END in attributes:
        return Span(key, attribute_map(attributes[codes.ELEMENT_KEY_END])[codes.DATA_VALUE]), data
    return key, data


def _plain_layout(element: bytes, key: bytes, data: bytes | None) -> _Layout | None:
    key_end = _HEADERS_SIZE + len(key)
    data_start = padded(key_end) + _HEADERS_SIZE
    end = data_start + len(data) if data else key_end
    if not key or padded(end) != len(element):
        return None
    return _Layout(
        len(element), slice(_HEADERS_SIZE, key_end), slice(data_start, end) if data else None
    )
