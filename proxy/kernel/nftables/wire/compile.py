"""Compiles a rule's statements to the kernel's register machine.

Each statement starts with empty registers. They are addressed here by byte offset.
"""

from collections.abc import Iterator
from functools import cache, lru_cache

from proxy.kernel.netlink import attribute, be32, be64, nested, string
from proxy.kernel.nftables.rules import (
    Assign,
    Below,
    Compare,
    Concat,
    DeleteFromSet,
    Dnat,
    Field,
    Hash,
    InSet,
    Mapped,
    Masked,
    Masquerade,
    Opaque,
    Operand,
    Random,
    Reject,
    Rule,
    Statement,
    UpdateSet,
    Verdict,
    VerdictMap,
    padded,
    size_of,
    type_of,
)
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.data import write_data
from proxy.net import Family

# Addresses are part of the transport's checksum, and in IPv4 of the header's too.
_IPV6_CHECKSUMS = {"checksum_type": 0, "checksum_offset": 0, "checksum_flags": 1}
_IPV4_CHECKSUMS = {"checksum_type": 1, "checksum_offset": 10, "checksum_flags": 1}


def compile_rule(rule: Rule, family: Family) -> list[bytes]:
    return [_compile_statement(statement, family) for statement in rule.statements]


# Affinity has rules for every endpoint, and they repeat most of their statements and expressions.
@lru_cache(maxsize=4096)
def _compile_statement(statement: Statement, family: Family) -> bytes:
    return b"".join(_statement(statement, family))


def _register(offset: int) -> int:
    return codes.FIRST_WORD_REGISTER + offset // 4


_FIRST = _register(0)


@lru_cache(maxsize=4096)
def _expression(name: str, /, **values: int | str | bytes | Verdict) -> bytes:
    attributes = [_attribute(name, label, value) for label, value in values.items()]
    return nested(codes.LIST_ITEM, _name(name), nested(codes.EXPRESSION_DATA, *attributes))


@cache
def _name(expression: str) -> bytes:
    return string(codes.EXPRESSION_NAME, expression)


@lru_cache(maxsize=256)
def _attribute(expression: str, label: str, value: int | str | bytes | Verdict) -> bytes:
    kind = codes.EXPRESSIONS[expression].index(label) + 1
    if isinstance(value, str):
        return string(kind, value)
    if isinstance(value, int):
        return _integer(label, kind, value)
    return nested(kind, write_data(value))


def _integer(label: str, kind: int, value: int) -> bytes:
    if label == "code":
        return attribute(kind, bytes([value]))
    return be64(kind, value) if label == "timeout" else be32(kind, value)


def _statement(statement: Statement, family: Family) -> Iterator[bytes]:
    match statement:
        case Compare(operand, value, negated):
            yield _load(operand)
            yield _expression("cmp", source=_FIRST, operation=int(negated), data=value)
        case Below():
            yield from _ordering(statement)
        case InSet(key, name, negated):
            yield _load(key)
            yield _expression("lookup", set=name, source=_FIRST, flags=int(negated))
        case VerdictMap(key, name):
            yield _load(key)
            yield _expression("lookup", set=name, source=_FIRST, register=codes.VERDICT_REGISTER)
        case Assign(field, value):
            yield _load(value)
            yield _store(field, family)
        case UpdateSet() | DeleteFromSet():
            yield from _change_set(statement)
        case Opaque(text):
            raise TypeError(f"an opaque statement can't be written: {text}")
        case _:
            yield from _ending(statement, family)


def _ordering(below: Below) -> Iterator[bytes]:
    """The kernel compares bytes, so the most significant must come first."""
    data_type = type_of(below.operand)
    size = data_type.size
    yield _load(below.operand)
    if data_type.in_host_order:
        swap = codes.TO_NETWORK_ORDER
        yield _expression(
            "byteorder", source=_FIRST, register=_FIRST, operation=swap, length=size, size=size
        )
    relation = codes.NOT_LESS if below.negated else codes.LESS
    yield _expression("cmp", source=_FIRST, operation=relation, data=below.limit.to_bytes(size))


def _ending(statement: Dnat | Masquerade | Reject | Verdict, family: Family) -> Iterator[bytes]:
    match statement:
        case Dnat(target, keeps_port):
            yield _load(target)
            port = {} if keeps_port else {"port_source": _register(family.address_size)}
            yield _expression(
                "nat",
                type=codes.NAT_DESTINATION,
                family=codes.FAMILIES[family],
                source=_FIRST,
                **port,
            )
        case Masquerade(fully_random):
            yield _expression("masq", flags=codes.NAT_FULLY_RANDOM * fully_random)
        case Reject(with_reset=True):
            yield _expression("reject", type=codes.REJECT_WITH_RESET)
        case Reject():
            yield _expression("reject", type=0, code=codes.PORT_UNREACHABLE[family])
        case Verdict():
            yield _expression("immediate", register=codes.VERDICT_REGISTER, data=statement)


@lru_cache(maxsize=4096)
def _load(operand: Operand, offset: int = 0) -> bytes:
    return b"".join(_loading(operand, offset))


def _loading(operand: Operand, offset: int) -> Iterator[bytes]:
    here = _register(offset)
    match operand:
        case bytes():
            yield _expression("immediate", register=here, data=operand)
        case Concat(parts):
            for part in parts:
                yield _load(part, offset)
                offset += padded(size_of(part))
        case Field():
            name, attributes = codes.LOCATIONS[operand]
            yield _expression(name, register=here, **attributes)
        case Random(modulus, least):
            yield _expression(
                "numgen", register=here, modulus=modulus, type=codes.RANDOM_NUMBER, offset=least
            )
        case Hash(field, modulus, seed):
            yield _load(field, offset)
            size = size_of(field)
            yield _expression(
                "hash", source=here, register=here, size=size, modulus=modulus, seed=seed
            )
        case Masked(inner, mask, xor):
            yield _load(inner, offset)
            yield _expression(
                "bitwise", source=here, register=here, size=len(mask), mask=mask, xor=xor
            )
        case Mapped(key, name):
            yield _load(key, offset)
            yield _expression("lookup", set=name, source=here, register=here)


def _store(field: Field, family: Family) -> bytes:
    name, attributes = codes.LOCATIONS[field]
    if field in (Field.saddr(family), Field.daddr(family)):
        attributes = attributes | (_IPV4_CHECKSUMS if family is Family.IPV4 else _IPV6_CHECKSUMS)
    elif name not in ("meta", "ct"):
        raise TypeError(f"{field.text} can't be assigned to")
    return _expression(name, source=_FIRST, **attributes)


def _change_set(change: UpdateSet | DeleteFromSet) -> Iterator[bytes]:
    values = {"operation": codes.SET_DELETE, "source": _FIRST}
    yield _load(change.key)
    if change.data is not None:
        offset = padded(size_of(change.key))
        yield _load(change.data, offset)
        values["data_source"] = _register(offset)
    if isinstance(change, UpdateSet):
        values["operation"] = codes.SET_UPDATE
        if change.timeout_ms:
            values["timeout"] = change.timeout_ms
    yield _expression("dynset", set=change.set, **values)
