"""Addresses, ranges and protocols: the vocabulary that every layer shares."""

import socket
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import TypeAlias

from msgspec import Struct

# Packed, in network order: small, quick to hash, and what the kernel takes.
Address: TypeAlias = bytes


class Family(StrEnum):
    IPV4 = "IPv4"
    IPV6 = "IPv6"

    @property
    def address_size(self) -> int:
        return 4 if self is Family.IPV4 else 16

    @property
    def socket_family(self) -> socket.AddressFamily:
        return socket.AF_INET if self is Family.IPV4 else socket.AF_INET6


class Transport(IntEnum):
    """A transport protocol, named as Kubernetes does and numbered as IP does."""

    TCP = 6
    UDP = 17
    SCTP = 132

    @property
    def label(self) -> str:
        return self.name.lower()


TRANSPORTS = {each.name: each for each in Transport}

_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_IPV6_LOOPBACK = bytes(15) + b"\x01"


def family_of(address: Address) -> Family:
    return Family.IPV4 if len(address) == 4 else Family.IPV6


def is_loopback(address: Address) -> bool:
    return address[0] == 127 if len(address) == 4 else address == _IPV6_LOOPBACK


def is_unicast(address: Address) -> bool:
    """Whether it could be one host's: not unspecified, multicast or broadcast."""
    if len(address) == 4:
        return any(address) and address[0] >> 4 != 0xE and address != b"\xff" * 4
    return any(address) and address[0] != 0xFF


def parse_address(text: str) -> Address:
    """Read an IP address as Kubernetes does, or raise ValueError."""
    try:
        if ":" in text:
            address = socket.inet_pton(socket.AF_INET6, text)
            return address[12:] if address.startswith(_IPV4_MAPPED) else address
        return socket.inet_pton(socket.AF_INET, text)
    except (OSError, ValueError):
        return _parse_zero_padded(text)


def _parse_zero_padded(text: str) -> Address:
    # Old objects may hold 010.001.002.003, which Kubernetes reads as decimal.
    parts = text.split(".")
    if len(parts) != 4 or not all(_is_number(part, limit=255) for part in parts):
        raise ValueError(f"{text!r} is not an IP address")
    return bytes(map(int, parts))


def _is_number(text: str, limit: int) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= limit


def format_address(address: Address) -> str:
    return socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address)


def format_host_port(address: Address, port: int) -> str:
    host = format_address(address)
    return f"{host}:{port}" if len(address) == 4 else f"[{host}]:{port}"


class Cidr(Struct, frozen=True, order=True):
    """A range of addresses. `first` has no host bits."""

    first: Address
    length: int

    @classmethod
    def parse(cls, text: str) -> "Cidr":
        """Read `ADDRESS/LENGTH`, clearing host bits, or raise ValueError."""
        host, _, length = text.strip().partition("/")
        try:
            address = parse_address(host)
        except ValueError:
            address = b""
        # ::ffff:10.0.0.0/104 is 10.0.0.0/8.
        if len(address) == 4 and ":" in host:
            address = _IPV4_MAPPED + address
        if not address or not _is_number(length, limit=8 * len(address)):
            raise ValueError(f"{text!r} is not a CIDR")
        cidr = cls.around(address, int(length))
        is_mapped = cidr.first.startswith(_IPV4_MAPPED)
        return cls(cidr.first[12:], cidr.length - 96) if is_mapped else cidr

    @classmethod
    def around(cls, address: Address, length: int) -> "Cidr":
        host_bits = 8 * len(address) - length
        network = int.from_bytes(address) >> host_bits << host_bits
        return cls(network.to_bytes(len(address)), length)

    @classmethod
    def host(cls, address: Address) -> "Cidr":
        return cls(address, 8 * len(address))

    @property
    def family(self) -> Family:
        return family_of(self.first)

    @property
    def size(self) -> int:
        return 1 << (8 * len(self.first) - self.length)

    @property
    def last(self) -> Address:
        return (int.from_bytes(self.first) + self.size - 1).to_bytes(len(self.first))

    @property
    def mask(self) -> bytes:
        return ((1 << 8 * len(self.first)) - self.size).to_bytes(len(self.first))

    def __contains__(self, address: Address) -> bool:
        return len(address) == len(self.first) and self.first <= address <= self.last

    def __str__(self) -> str:
        return f"{format_address(self.first)}/{self.length}"


def outermost(cidrs: Iterable[Cidr]) -> tuple[Cidr, ...]:
    """The ranges of one family in order, without those that lie inside another."""
    kept: list[Cidr] = []
    for cidr in sorted(cidrs):
        if not kept or cidr.first not in kept[-1]:
            kept.append(cidr)
    return tuple(kept)
