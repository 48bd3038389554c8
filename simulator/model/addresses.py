"""Reads the addresses in objects. Those that are malformed are skipped, as the proxy skips them."""

from collections.abc import Iterable
from contextlib import suppress

from proxy.net import Address, Cidr, parse_address


def address_or_none(text: str) -> Address | None:
    try:
        return parse_address(text)
    except ValueError:
        return None


def addresses_in(texts: Iterable[str]) -> list[Address]:
    return [address for text in texts if (address := address_or_none(text))]


def cidrs_in(texts: Iterable[str]) -> list[Cidr]:
    cidrs = []
    for text in texts:
        with suppress(ValueError):
            cidrs.append(Cidr.parse(text))
    return cidrs
