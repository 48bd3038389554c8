"""What a Service's `kube-proxy-py/` annotations ask for, as the manual's page has it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from msgspec import Struct

from proxy.cluster.objects import Service
from proxy.net import Transport

_LONGEST_VALUE = 4096
_MOST_ITEMS = 32
_LARGEST_SHARE = 10_000
_PATTERN_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789.-*?")


class Asks(Struct, frozen=True, kw_only=True):
    """Each field is named for its annotation."""

    # Patterns for pods' names, with their shares.
    split: tuple[tuple[str, int], ...] = ()
    # Whether a client's address picks its endpoint.
    balance: bool = False
    port_ranges: tuple[tuple[Transport, range], ...] = ()
    local_fallback: bool = False
    close_connections: bool = False


NOTHING = Asks()
EVERY_ANNOTATION = frozenset(Asks.__struct_fields__)


def asks_of(service: Service, honoured: Collection[str]) -> Asks:
    """A malformed or oversized value counts as absent."""
    values = {}
    for name in honoured:
        text = getattr(service.metadata.annotations, name)
        if text and len(text) <= _LONGEST_VALUE:
            with suppress(ValueError, KeyError):
                values[name] = _READERS[name](text)
    return Asks(**values) if values else NOTHING


def _items(text: str) -> list[str]:
    items = [each.strip() for each in text.replace("\n", ",").split(",") if each.strip()]
    if len(items) > _MOST_ITEMS:
        raise ValueError(text)
    return items


def _number(text: str, least: int, most: int) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and least <= int(digits) <= most):
        raise ValueError(text)
    return int(digits)


def _split(text: str) -> tuple[tuple[str, int], ...]:
    shares: dict[str, int] = {}
    for item in _items(text):
        pattern, share = map(str.strip, item.split("="))
        if not pattern or pattern in shares or not _PATTERN_CHARACTERS.issuperset(pattern):
            raise ValueError(item)
        shares[pattern] = _number(share.removesuffix("%"), 0, _LARGEST_SHARE)
    return tuple(shares.items())


def _port_range(item: str) -> tuple[Transport, range]:
    ports, slash, protocol = item.partition("/")
    low, dash, high = ports.partition("-")
    first = _number(low, 1, 65535)
    last = _number(high, first, 65535) if dash else first
    return Transport[protocol.strip().upper() if slash else "TCP"], range(first, last + 1)


def _is(word: str) -> Callable[[str], bool]:
    return lambda text: text.strip().lower() == word


_READERS: dict[str, Callable[[str], Any]] = {
    "split": _split,
    "balance": _is("source-hash"),
    "port_ranges": lambda text: tuple(map(_port_range, _items(text))),
    "local_fallback": _is("true"),
    "close_connections": _is("true"),
}
