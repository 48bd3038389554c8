"""Compiles operands to functions that give a packet's value, as the kernel's registers hold it."""

import struct
from collections.abc import Callable
from typing import TypeAlias

from proxy.kernel.nftables.rules import (
    ADDRESS_TYPES,
    TCP_FLAGS,
    Concat,
    DataType,
    Field,
    Hash,
    Mapped,
    Masked,
    Operand,
    Random,
    padded,
    size_of,
)
from proxy.net import Address
from simulator.walk.engines.nftables.sets import MISSING, Sets
from simulator.walk.jenkins import jenkins_hash
from simulator.walk.packet import Packet

Reader: TypeAlias = Callable[[Packet], bytes]

_MAX_BRANCHES = 1 << 16
_pack = struct.Struct("=I").pack
_LOCAL, _UNICAST = _pack(ADDRESS_TYPES["local"]), _pack(ADDRESS_TYPES["unicast"])


class NoValue(Exception):  # noqa: N818 (it ends a rule, and is no error)
    """A map lacks the key, or the packet has no flow."""


class Unmodelled(Exception):  # noqa: N818
    """A statement that can't be compiled."""


def _address_type(packet: Packet, address: Address) -> bytes:
    return _LOCAL if packet.host.is_local(address) else _UNICAST


def _interface(name: str) -> bytes:
    return name.encode().ljust(DataType.INTERFACE_NAME.size, b"\0")


def _flow_status(packet: Packet) -> bytes:
    if packet.connection is None:
        raise NoValue
    return _pack(packet.connection.status)


def _flow_mark(packet: Packet) -> bytes:
    if packet.connection is None:
        raise NoValue
    return _pack(packet.connection.mark)


def _tcp_flags(packet: Packet) -> bytes:
    syn, ack = TCP_FLAGS["syn"], TCP_FLAGS["ack"]
    return (syn | ack if packet.is_reply else syn if packet.is_opening else ack).to_bytes()


_FIELDS: dict[Field, Reader] = {
    Field.IP_SADDR: lambda packet: packet.header.source,
    Field.IP_DADDR: lambda packet: packet.header.destination,
    Field.IP6_SADDR: lambda packet: packet.header.source,
    Field.IP6_DADDR: lambda packet: packet.header.destination,
    Field.L4PROTO: lambda packet: packet.protocol.to_bytes(),
    Field.SPORT: lambda packet: packet.header.source_port.to_bytes(2),
    Field.DPORT: lambda packet: packet.header.destination_port.to_bytes(2),
    Field.TCP_FLAGS: _tcp_flags,
    Field.MARK: lambda packet: _pack(packet.mark),
    Field.PRIORITY: lambda packet: _pack(packet.priority),
    Field.IIFNAME: lambda packet: _interface(packet.in_alias or packet.in_interface),
    Field.OIFNAME: lambda packet: _interface(packet.out_alias or packet.out_interface),
    Field.CT_STATE: lambda packet: _pack(packet.ct_state),
    Field.CT_STATUS: _flow_status,
    Field.CT_MARK: _flow_mark,
    Field.SADDR_TYPE: lambda packet: _address_type(packet, packet.header.source),
    Field.DADDR_TYPE: lambda packet: _address_type(packet, packet.header.destination),
}


def reader(operand: Operand, sets: Sets) -> Reader:
    match operand:
        case bytes():
            return lambda packet: operand
        case Field() if operand in _FIELDS:
            return _FIELDS[operand]
        case Random(1, offset):
            return reader(_pack(offset), sets)
        case Random(modulus, offset) if modulus <= _MAX_BRANCHES and modulus + offset <= 1 << 32:
            return lambda packet: _pack(offset + packet.branch.choose(modulus))
        case Hash(field, modulus, seed):
            read = reader(field, sets)
            return lambda packet: _pack(jenkins_hash(read(packet), seed) * modulus >> 32)
        case Masked():
            return _masked(operand, sets)
        case Concat(parts):
            return _concatenated([reader(part, sets) for part in parts], list(map(size_of, parts)))
        case Mapped(key, name) if sets.is_known(name):
            return _mapped(reader(key, sets), name, sets)
    raise Unmodelled


def _masked(operand: Masked, sets: Sets) -> Reader:
    read, size = reader(operand.operand, sets), len(operand.mask)
    mask, xor = int.from_bytes(operand.mask), int.from_bytes(operand.xor)
    return lambda packet: (int.from_bytes(read(packet)[:size]) & mask ^ xor).to_bytes(size)


def _concatenated(readers: list[Reader], sizes: list[int]) -> Reader:
    pack = struct.Struct("".join(f"{padded(size)}s" for size in sizes)).pack
    if len(readers) == 3:
        # The shape of every lookup by frontend, and quicker without the list.
        first, second, third = readers
        return lambda packet: pack(first(packet), second(packet), third(packet))
    return lambda packet: pack(*[read(packet) for read in readers])


def _mapped(read_key: Reader, name: str, sets: Sets) -> Reader:
    lookup = sets.lookup(name)

    def read(packet: Packet) -> bytes:
        value: bytes = lookup(packet, read_key(packet))
        if value is MISSING:
            raise NoValue
        return value

    return read
