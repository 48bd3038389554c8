"""The kernel's numbers for messages, attributes and fields."""

from enum import IntEnum
from typing import NamedTuple

from proxy.kernel.nftables.rules import Field
from proxy.net import Family

SUBSYSTEM = 10
BATCH_BEGIN, BATCH_END = 16, 17
FAMILIES = {Family.IPV4: 2, Family.IPV6: 10}
PORT_UNREACHABLE = {Family.IPV4: 3, Family.IPV6: 4}


class Msg(IntEnum):
    NEW_TABLE, GET_TABLE, DELETE_TABLE = 0xA00, 0xA01, 0xA02
    NEW_CHAIN, GET_CHAIN, DELETE_CHAIN = 0xA03, 0xA04, 0xA05
    NEW_RULE, GET_RULE, DELETE_RULE = 0xA06, 0xA07, 0xA08
    NEW_SET, GET_SET, DELETE_SET = 0xA09, 0xA0A, 0xA0B
    NEW_ELEMENTS, GET_ELEMENTS, DELETE_ELEMENTS = 0xA0C, 0xA0D, 0xA0E
    NEW_GENERATION, GET_GENERATION = 0xA0F, 0xA10


# Every message about an object names its table in this attribute.
TABLE = 1
LIST_ITEM = 1
TABLE_FLAGS, TABLE_DORMANT = 2, 0x1
GENERATION_ID = 1

CHAIN_NAME, CHAIN_HOOK, CHAIN_POLICY, CHAIN_TYPE, CHAIN_FLAGS = 3, 4, 5, 7, 10
CHAIN_IS_ANONYMOUS = 0x4
HOOK_NUMBER, HOOK_PRIORITY = 1, 2

RULE_CHAIN, RULE_EXPRESSIONS, RULE_USERDATA = 2, 4, 7
EXPRESSION_NAME, EXPRESSION_DATA = 1, 2

SET_NAME, SET_FLAGS, SET_KEY_TYPE, SET_KEY_SIZE, SET_DATA_TYPE, SET_DATA_SIZE = 2, 3, 4, 5, 6, 7
SET_DESCRIPTION, SET_ID, SET_USERDATA, SET_EXPRESSION = 9, 10, 13, 17
DESCRIPTION_SIZE, DESCRIPTION_FIELDS, FIELD_SIZE = 1, 2, 1
SET_IS_ANONYMOUS, SET_HAS_INTERVALS, SET_IS_MAP = 0x1, 0x4, 0x8
SET_HAS_TIMEOUTS, SET_IS_DYNAMIC, SET_IS_CONCATENATED = 0x10, 0x20, 0x80
VERDICT_TYPE = 0xFFFFFF00

ELEMENT_LIST = 3
ELEMENT_FLAGS, ELEMENT_TIMEOUT, ELEMENT_EXPIRATION, ELEMENT_EXPRESSION = 3, 4, 5, 7
COUNTER_PACKETS = 2
ELEMENT_ENDS_INTERVAL = 0x1
ELEMENT_KEY, ELEMENT_DATA, ELEMENT_USERDATA, ELEMENT_KEY_END = 1, 2, 6, 10
DATA_VALUE, DATA_VERDICT = 1, 2
VERDICT_CODE, VERDICT_CHAIN = 1, 2

VERDICT_REGISTER = 0
FIRST_WORD_REGISTER = 8
NETWORK_HEADER, TRANSPORT_HEADER = 1, 2
SET_UPDATE, SET_DELETE = 1, 2
NAT_DESTINATION = 1
NAT_FULLY_RANDOM = 0x10
RANDOM_NUMBER = 1
EQUAL, NOT_EQUAL, LESS, NOT_LESS = 0, 1, 2, 5
TO_NETWORK_ORDER = 1
REJECT_WITH_RESET = 1

# Each expression's attributes, in the order of their numbers, which start at 1.
EXPRESSIONS = {
    "bitwise": ("source", "register", "size", "mask", "xor", "operation"),
    "byteorder": ("source", "register", "operation", "length", "size"),
    "cmp": ("source", "operation", "data"),
    "ct": ("register", "key", "direction", "source"),
    "dynset": ("set", "set_id", "operation", "source", "data_source", "timeout"),
    "fib": ("register", "result", "flags"),
    "hash": ("source", "register", "size", "modulus", "seed", "offset", "type"),
    "immediate": ("register", "data"),
    "lookup": ("set", "source", "register", "set_id", "flags"),
    "masq": ("flags", "first_port", "last_port"),
    "meta": ("register", "key", "source"),
    "nat": ("type", "family", "source", "last_address", "port_source", "last_port", "flags"),
    "numgen": ("register", "modulus", "type", "offset"),
    "payload": (
        *("register", "base", "offset", "size", "source"),
        *("checksum_type", "checksum_offset", "checksum_flags"),
    ),
    "reject": ("type", "code"),
}


class Location(NamedTuple):
    """The expression that reads or writes a field, and the attributes that pick the field."""

    expression: str
    attributes: dict[str, int]


def _payload(base: int, offset: int, size: int) -> Location:
    return Location("payload", {"base": base, "offset": offset, "size": size})


LOCATIONS = {
    Field.IP_SADDR: _payload(NETWORK_HEADER, 12, 4),
    Field.IP_DADDR: _payload(NETWORK_HEADER, 16, 4),
    Field.IP6_SADDR: _payload(NETWORK_HEADER, 8, 16),
    Field.IP6_DADDR: _payload(NETWORK_HEADER, 24, 16),
    Field.SPORT: _payload(TRANSPORT_HEADER, 0, 2),
    Field.DPORT: _payload(TRANSPORT_HEADER, 2, 2),
    Field.TCP_FLAGS: _payload(TRANSPORT_HEADER, 13, 1),
    Field.PRIORITY: Location("meta", {"key": 2}),
    Field.MARK: Location("meta", {"key": 3}),
    Field.IIFNAME: Location("meta", {"key": 6}),
    Field.OIFNAME: Location("meta", {"key": 7}),
    Field.L4PROTO: Location("meta", {"key": 16}),
    Field.CT_STATE: Location("ct", {"key": 0}),
    Field.CT_STATUS: Location("ct", {"key": 2}),
    Field.CT_MARK: Location("ct", {"key": 3}),
    Field.SADDR_TYPE: Location("fib", {"result": 3, "flags": 0x1}),
    Field.DADDR_TYPE: Location("fib", {"result": 3, "flags": 0x2}),
}
