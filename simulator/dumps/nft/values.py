"""Constants and set elements, read as the kernel holds them. What is wrong raises ValueError."""

import re
import socket
from collections.abc import Sequence
from typing import NamedTuple

from proxy.kernel.iptables.words import PROTOCOL_NAMES
from proxy.kernel.nftables.api import ElementData, ElementKey, Span
from proxy.kernel.nftables.rules import (
    ADDRESS_TYPES,
    CT_STATES,
    CT_STATUSES,
    DataType,
    Verdict,
    VerdictKind,
    padded,
)
from proxy.net import Cidr
from simulator.dumps.nft.words import NotModelled, Words

VERDICTS = {kind.name.lower(): kind for kind in VerdictKind}
ADDRESSES = (DataType.IPV4_ADDRESS, DataType.IPV6_ADDRESS)
FLAGS = (DataType.CT_STATE, DataType.CT_STATUS)

_NAMES = {
    DataType.PROTOCOL: {name: number for number, name in PROTOCOL_NAMES.items()} | {"icmpv6": 58},
    DataType.CT_STATE: CT_STATES,
    DataType.CT_STATUS: CT_STATUSES | {"dying": 512},
    DataType.ADDRESS_TYPE: ADDRESS_TYPES
    | {"anycast": 4, "blackhole": 6, "unreachable": 7, "prohibit": 8},
    DataType.CLASS_ID: {"none": 0, "root": 0xFFFFFFFF},
}
_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION = re.compile(r"(\d{1,12})(ms|[dhms])")


class Element(NamedTuple):
    key: ElementKey
    data: ElementData
    # How long it has left; 0 for ever.
    expires_ms: int


def constant(word: str, data_type: DataType) -> bytes:
    """A name that ends in "*" gives only the bytes before that."""
    if data_type in ADDRESSES:
        family = socket.AF_INET if data_type is DataType.IPV4_ADDRESS else socket.AF_INET6
        try:
            return socket.inet_pton(family, word)
        except (OSError, ValueError):
            raise ValueError(f"{word[:60]!r} is no {data_type.text}") from None
    if data_type is DataType.INTERFACE_NAME:
        return _interface_name(word.strip('"'))
    try:
        return data_type.pack(_number(word, data_type))
    except (OverflowError, OSError, ValueError):
        raise ValueError(f"{word[:60]!r} is no {data_type.text}") from None


def _interface_name(name: str) -> bytes:
    if len(name.encode()) > DataType.INTERFACE_NAME.size:
        raise ValueError(f"{name[:60]!r} is too long for an interface's name")
    if name.endswith("*") and not name.endswith("\\*"):
        return name[:-1].encode()
    return name.replace("\\*", "*").encode().ljust(DataType.INTERFACE_NAME.size, b"\0")


def _number(word: str, data_type: DataType) -> int:
    if (known := _NAMES.get(data_type, {}).get(word)) is not None:
        return known
    if data_type is DataType.CLASS_ID and ":" in word:
        major, minor = word.split(":")
        return int(major, 16) << 16 | int(minor, 16)
    if word[:1].isalpha() and data_type is DataType.PROTOCOL:
        return socket.getprotobyname(word)
    if word.strip('"')[:1].isalpha() and data_type is DataType.PORT:
        return socket.getservbyname(word.strip('"'))
    return int(word, 0)


def prefix(word: str, data_type: DataType) -> Cidr:
    address, _, length = word.partition("/")
    if not length.isdecimal() or int(length) > 8 * data_type.size:
        raise ValueError(f"{word[:60]!r} is no prefix")
    return Cidr.around(constant(address, data_type), int(length))


def span(word: str, data_type: DataType) -> Span:
    """The values that a constant, a prefix or a range stands for."""
    if "/" in word and data_type in ADDRESSES:
        cidr = prefix(word, data_type)
        return Span(cidr.first, cidr.last)
    if "-" in word and (word[0].isdigit() or data_type in ADDRESSES):
        first, _, last = word.partition("-")
        if data_type is not DataType.INTERFACE_NAME:
            return Span(constant(first, data_type), constant(last, data_type))
    value = constant(word, data_type)
    return Span(value.ljust(data_type.size, b"\0"), value.ljust(data_type.size, b"\xff"))


def duration_ms(word: str) -> int:
    parts = _DURATION.findall(word)
    if not parts or "".join(map("".join, parts)) != word:
        raise ValueError(f"{word[:60]!r} is no duration")
    return sum(int(count) * _MILLISECONDS[unit] for count, unit in parts)


def read_verdict(words: Words, comment: str = "") -> Verdict:
    kind = VERDICTS[words.expect(*VERDICTS)]
    chain = words.take().strip('"') if kind in (VerdictKind.JUMP, VerdictKind.GOTO) else ""
    if chain == "{":
        raise NotModelled("a chain without a name")
    return Verdict(kind, chain, comment)


def read_key(words: Words, types: Sequence[DataType]) -> ElementKey:
    """A Span only if it stands for several values."""
    if len(types) == 1:
        first, last = span(words.take(), types[0])
    else:
        first = last = b""
        for data_type in types:
            if first:
                words.expect(".")
            part, size = span(words.take(), data_type), padded(data_type.size)
            first, last = first + part.first.ljust(size, b"\0"), last + part.last.ljust(size, b"\0")
    return first if first == last else Span(first, last)


def read_elements(
    words: Words, key_types: Sequence[DataType], data_types: Sequence[DataType] | None
) -> list[Element]:
    """Up to a closing brace or the end. `data_types` is None for a set, and empty for verdicts."""
    elements = []
    while words.peek() not in ("}", ""):
        if words.peek() == "*":
            raise NotModelled("an element that catches all")
        key = read_key(words, key_types)
        comment, expires_ms = _read_attributes(words)
        data: ElementData = comment or None
        if data_types is not None:
            words.expect(":")
            data = _read_data(words, data_types) if data_types else read_verdict(words, comment)
        elements.append(Element(key, data, expires_ms))
        if words.peek() not in ("}", ""):
            words.expect(",")
    return elements


def _read_data(words: Words, types: Sequence[DataType]) -> bytes:
    data = read_key(words, types)
    if isinstance(data, Span):
        raise NotModelled("a range as a map's value")
    return data


def _read_attributes(words: Words) -> tuple[str, int]:
    comment, expires_ms = "", 0
    while name := words.accept("comment", "timeout", "expires", "counter", "packets", "bytes"):
        value = "" if name == "counter" else words.take()
        if name == "comment":
            comment = value.strip('"')
        elif name in ("timeout", "expires") and value != "never":
            expires_ms = duration_ms(value)
    if words.peek() in ("limit", "quota", "ct", "last"):
        raise NotModelled("an element with a statement of its own")
    return comment, expires_ms
