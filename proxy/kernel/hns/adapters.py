"""The host's network adapters, from Windows' IP Helper."""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p, c_wchar_p
from typing import Any, NamedTuple

from proxy.kernel import win32
from proxy.net import Address

_BUFFER_TOO_SMALL, _NO_ADAPTERS = 111, 232
_ONLY_UNICAST = 0x2 | 0x4 | 0x8
_ATTEMPTS = 4
# By the size of a sockaddr, where its address lies.
_ADDRESS_IN = {16: slice(4, 8), 28: slice(8, 24)}


class Adapter(NamedTuple):
    name: str
    mac: bytes
    addresses: list[Address]


class _Unicast(ctypes.Structure):
    """The start of IP_ADAPTER_UNICAST_ADDRESS."""

    _fields_ = (("header", c_uint64), ("next", c_void_p), ("sockaddr", c_void_p), ("size", c_int))


class _Adapter(ctypes.Structure):
    """The start of IP_ADAPTER_ADDRESSES."""

    _fields_ = (
        ("header", c_uint64),
        ("next", c_void_p),
        ("guid", c_char_p),
        ("unicast", c_void_p),
        ("unused", c_void_p * 5),
        ("name", c_wchar_p),
        ("mac", ctypes.c_ubyte * 8),
        ("mac_size", c_uint32),
    )


def adapters() -> list[Adapter]:
    read = win32.library("iphlpapi.dll").GetAdaptersAddresses
    size = c_uint32(1 << 14)
    # An adapter may appear between learning the size and using it.
    for _ in range(_ATTEMPTS):
        buffer = ctypes.create_string_buffer(size.value)
        result = read(0, _ONLY_UNICAST, None, buffer, byref(size))
        if result != _BUFFER_TOO_SMALL:
            break
    if result == _NO_ADAPTERS:
        return []
    if result:
        raise OSError(f"GetAdaptersAddresses failed with error {result}")
    return [
        Adapter(each.name, bytes(each.mac)[: each.mac_size], _addresses(each.unicast))
        for each in _linked(_Adapter, ctypes.addressof(buffer))
    ]


def host_mac(address: Address) -> bytes | None:
    return next((each.mac for each in adapters() if address in each.addresses), None)


def _addresses(first: int | None) -> list[Address]:
    return [
        ctypes.string_at(each.sockaddr, each.size)[_ADDRESS_IN[each.size]]
        for each in _linked(_Unicast, first)
        if each.size in _ADDRESS_IN
    ]


def _linked(kind: type[ctypes.Structure], pointer: int | None) -> Iterator[Any]:
    while pointer:
        entry = ctypes.cast(pointer, POINTER(kind)).contents
        yield entry
        pointer = entry.next
