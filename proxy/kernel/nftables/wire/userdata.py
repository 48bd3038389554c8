"""The notes that nft keeps in the kernel for itself: comments, byte orders and `typeof`.

The kernel doesn't read them, but without them `nft list ruleset` would print our table wrongly,
or crash. They are written as nft 1.0.6 writes them, which later versions also understand.
"""

import sys

from proxy.kernel.nftables.api import SetSpec
from proxy.kernel.nftables.rules import Concat, Field, Operand, Random, type_of
from proxy.kernel.nftables.wire.codes import LOCATIONS

_COMMENT = 0
_KEY_ORDER, _DATA_ORDER, _KEY_TYPEOF, _DATA_TYPEOF, _DATA_INTERVAL = 0, 1, 3, 4, 6
_MIXED_ORDER, _HOST_ORDER, _NETWORK_ORDER = 0, 1, 2

# nft's own numbers for kinds of expression, and for each header and field in it.
_VERDICT, _PAYLOAD, _META, _CONCAT, _NUMGEN = 1, 7, 9, 13, 23
_HEADER_FIELDS = {
    Field.SPORT: (11, 1),
    Field.DPORT: (11, 2),
    Field.IP_SADDR: (12, 11),
    Field.IP_DADDR: (12, 12),
    Field.IP6_SADDR: (13, 8),
    Field.IP6_DADDR: (13, 9),
}


def _note(kind: int, value: bytes) -> bytes:
    return bytes((kind, len(value))) + value


def _number(kind: int, number: int) -> bytes:
    return _note(kind, number.to_bytes(4, sys.byteorder))


def _notes(data: bytes) -> dict[int, bytes]:
    notes = {}
    while len(data) >= 2:
        notes[data[0]], data = data[2 : 2 + data[1]], data[2 + data[1] :]
    return notes


def _expression(kind: int, *numbers: int, body: bytes = b"") -> bytes:
    return _number(0, kind) + _note(1, body + b"".join(map(_number, range(len(numbers)), numbers)))


_FIELD_TYPEOF = {field: _expression(_PAYLOAD, *ids) for field, ids in _HEADER_FIELDS.items()} | {
    field: _expression(_META, attributes["key"])
    for field, (expression, attributes) in LOCATIONS.items()
    if expression == "meta"
}
_FIELDS_BY_TYPEOF = {typeof: field for field, typeof in _FIELD_TYPEOF.items()}


def write_comment(text: str) -> bytes:
    return _note(_COMMENT, text.encode() + b"\0")


def read_comment(data: bytes) -> str:
    return _notes(data).get(_COMMENT, b"").rstrip(b"\0").decode(errors="replace")


def write_types(spec: SetSpec) -> bytes:
    assert spec.key is not None
    key_order, key = _number(_KEY_ORDER, _order(spec.key)), _note(_KEY_TYPEOF, _typeof(spec.key))
    if not spec.is_map:
        return key_order + key
    data_order = _number(_DATA_ORDER, _order(spec.data))
    data = _expression(_VERDICT) if spec.data is None else _typeof(spec.data)
    return key_order + data_order + key + _note(_DATA_TYPEOF, data) + _number(_DATA_INTERVAL, 0)


def read_types(data: bytes) -> tuple[Operand | None, Operand | None]:
    """A set's key and data, where its notes say what they are."""
    notes = _notes(data)
    return _read_typeof(notes.get(_KEY_TYPEOF, b"")), _read_typeof(notes.get(_DATA_TYPEOF, b""))


def _order(operand: Operand | None) -> int:
    if operand is None or isinstance(operand, Concat):
        return _MIXED_ORDER
    return _HOST_ORDER if type_of(operand).in_host_order else _NETWORK_ORDER


def _typeof(operand: Operand) -> bytes:
    match operand:
        case Concat(parts):
            body = b"".join(_note(index, _typeof(part)) for index, part in enumerate(parts))
            return _expression(_CONCAT, body=body)
        case Random(modulus):
            return _expression(_NUMGEN, 1, modulus, 0)
        case Field() if operand in _FIELD_TYPEOF:
            return _FIELD_TYPEOF[operand]
    raise TypeError(f"a set can't be declared as the type of {operand!r}")


def _read_typeof(data: bytes) -> Operand | None:
    notes = _notes(data)
    kind, body = int.from_bytes(notes.get(0, b""), sys.byteorder), _notes(notes.get(1, b""))
    if kind == _NUMGEN:
        return Random(int.from_bytes(body.get(1, b""), sys.byteorder))
    if kind == _CONCAT:
        parts = [part for note in body.values() if (part := _read_typeof(note)) is not None]
        return Concat(tuple(parts)) if parts and len(parts) == len(body) else None
    return _FIELDS_BY_TYPEOF.get(data)
