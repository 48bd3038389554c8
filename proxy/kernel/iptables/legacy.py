"""Asks the kernel for a legacy table's outline. iptables itself would copy the whole table."""

import ctypes
import os
import socket
import struct

from proxy.net import Family

_GET_INFO = 64
# struct ipt_getinfo: the name, the hooks in use, where each hook's chain starts, where each ends,
# and the table's number of rules and size.
_INFO = struct.Struct("=32x4x5I5I8x")


def built_in_chain_sizes(family: Family, table: str) -> tuple[int, ...]:
    # Python's own getsockopt can't pass the table's name in.
    info = ctypes.create_string_buffer(table.encode(), _INFO.size)
    length = ctypes.c_uint(_INFO.size)
    level = socket.IPPROTO_IP if family is Family.IPV4 else socket.IPPROTO_IPV6
    getsockopt = ctypes.CDLL(None, use_errno=True).getsockopt
    with socket.socket(family.socket_family, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        if getsockopt(raw.fileno(), level, _GET_INFO, info, ctypes.byref(length)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    offsets = _INFO.unpack(info.raw)
    return tuple(end - start for start, end in zip(offsets[:5], offsets[5:], strict=True))
