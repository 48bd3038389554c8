"""Each operation as the messages of a batch."""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from proxy.kernel.netlink import APPEND, CREATE, attribute, be32, nested, string
from proxy.kernel.nftables.api import (
    AddChain,
    AddElements,
    AddExpiring,
    AddSet,
    AddTable,
    AppendRule,
    Attachment,
    DeleteChain,
    DeleteElements,
    DeleteSet,
    DeleteTable,
    FlushChain,
    Operation,
    SetSpec,
)
from proxy.kernel.nftables.rules import Concat, Operand, Rule, parts_of, size_of, type_of
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.codes import Msg
from proxy.kernel.nftables.wire.compile import compile_rule
from proxy.kernel.nftables.wire.elements import write_element_lists, write_expiring_lists
from proxy.kernel.nftables.wire.userdata import write_comment, write_types
from proxy.net import Family

_TYPE_BITS = 6


class Request(NamedTuple):
    """A message, less the table's name."""

    type: Msg
    attributes: bytes = b""
    flags: int = 0


def requests(operation: Operation, family: Family) -> Iterator[Request]:
    match operation:
        case AppendRule(name, rule):
            attributes = string(codes.RULE_CHAIN, name) + _rule(rule, family)
            yield Request(Msg.NEW_RULE, attributes, CREATE | APPEND)
        case AddElements() | AddExpiring() | DeleteElements():
            yield from _element_requests(operation, family)
        case AddSet(name, spec):
            yield Request(Msg.NEW_SET, _set(name, spec), CREATE)
        case DeleteSet(name):
            yield Request(Msg.DELETE_SET, string(codes.SET_NAME, name))
        case AddTable():
            yield Request(Msg.NEW_TABLE, flags=CREATE)
        case DeleteTable():
            yield Request(Msg.DELETE_TABLE)
        case _:
            yield _chain_request(operation)


def _element_requests(
    operation: AddElements | AddExpiring | DeleteElements, family: Family
) -> Iterator[Request]:
    kind, flags = Msg.NEW_ELEMENTS, CREATE
    match operation:
        case AddElements(_, elements):
            lists = write_element_lists(elements, family)
        case AddExpiring(_, timeout_ms, ms_left):
            lists = write_expiring_lists(timeout_ms, ms_left)
        case DeleteElements(_, keys):
            kind, flags = Msg.DELETE_ELEMENTS, 0
            lists = write_element_lists(dict.fromkeys(keys), family)
    return (Request(kind, string(codes.SET_NAME, operation.set) + each, flags) for each in lists)


def _chain_request(operation: AddChain | FlushChain | DeleteChain) -> Request:
    match operation:
        case AddChain(name, attachment):
            return Request(
                Msg.NEW_CHAIN, string(codes.CHAIN_NAME, name) + _hook(attachment), CREATE
            )
        case FlushChain(name):
            return Request(Msg.DELETE_RULE, string(codes.RULE_CHAIN, name))
        case DeleteChain(name):
            return Request(Msg.DELETE_CHAIN, string(codes.CHAIN_NAME, name))


def _hook(attachment: Attachment | None) -> bytes:
    if attachment is None:
        return b""
    hook = nested(
        codes.CHAIN_HOOK,
        be32(codes.HOOK_NUMBER, attachment.hook.value),
        be32(codes.HOOK_PRIORITY, attachment.priority & 0xFFFFFFFF),
    )
    policy = be32(codes.CHAIN_POLICY, attachment.policy.value)
    return hook + policy + string(codes.CHAIN_TYPE, attachment.type)


def _rule(rule: Rule, family: Family) -> bytes:
    comment = attribute(codes.RULE_USERDATA, write_comment(rule.comment)) if rule.comment else b""
    return nested(codes.RULE_EXPRESSIONS, *compile_rule(rule, family)) + comment


def _set(name: str, spec: SetSpec) -> bytes:
    if spec.key is None:
        raise TypeError(f"set {name} is of a type that can't be written")
    # The id is required, but never used: rules find their sets by name.
    identity = string(codes.SET_NAME, name) + be32(codes.SET_ID, zlib.crc32(name.encode()))
    return identity + _set_type(spec, spec.key)


# Every port with affinity has a set, and all of those are alike.
@lru_cache(maxsize=64)
def _set_type(spec: SetSpec, key: Operand) -> bytes:
    flags = (
        codes.SET_IS_MAP * spec.is_map
        | codes.SET_HAS_INTERVALS * spec.has_intervals
        | codes.SET_IS_CONCATENATED * (spec.has_intervals and isinstance(key, Concat))
        | (codes.SET_IS_DYNAMIC | codes.SET_HAS_TIMEOUTS) * spec.is_dynamic
    )
    attributes = [
        be32(codes.SET_FLAGS, flags),
        be32(codes.SET_KEY_TYPE, _type_number(key)),
        be32(codes.SET_KEY_SIZE, size_of(key)),
        nested(codes.SET_DESCRIPTION, *_description(spec, key)),
        attribute(codes.SET_USERDATA, write_types(spec)),
    ]
    if spec.counts_packets:
        attributes.append(nested(codes.SET_EXPRESSION, string(codes.EXPRESSION_NAME, "counter")))
    if spec.holds_verdicts:
        attributes.append(be32(codes.SET_DATA_TYPE, codes.VERDICT_TYPE))
    elif spec.data is not None:
        attributes.append(be32(codes.SET_DATA_TYPE, _type_number(spec.data)))
        attributes.append(be32(codes.SET_DATA_SIZE, size_of(spec.data)))
    return b"".join(attributes)


def _description(spec: SetSpec, key: Operand) -> Iterator[bytes]:
    if spec.size:
        yield be32(codes.DESCRIPTION_SIZE, spec.size)
    if spec.has_intervals and isinstance(key, Concat):
        sizes = [be32(codes.FIELD_SIZE, size_of(part)) for part in parts_of(key)]
        yield nested(codes.DESCRIPTION_FIELDS, *[nested(codes.LIST_ITEM, size) for size in sizes])


def _type_number(operand: Operand) -> int:
    number = 0
    for part in parts_of(operand):
        number = number << _TYPE_BITS | type_of(part).number
    return number
