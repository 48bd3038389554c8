"""Reads a match. Each function starts at its first word, or just after its operand."""

from collections.abc import Callable
from operator import eq, ne
from typing import TypeAlias

from proxy.kernel.nftables.api import Span
from proxy.kernel.nftables.rules import (
    TCP_FLAGS,
    Below,
    Compare,
    DataType,
    Field,
    InSet,
    Masked,
    Operand,
    Random,
    Statement,
    has_bits,
    in_cidr,
    is_protocol,
)
from proxy.net import Family, Transport
from simulator.dumps.nft.expressions import OtherFamily, read_bits
from simulator.dumps.nft.scope import Scope, types_of
from simulator.dumps.nft.values import ADDRESSES, FLAGS, Element, constant, prefix, read_key
from simulator.dumps.nft.words import NotModelled, Words
from simulator.walk.engines.nftables import foreign

Reader: TypeAlias = Callable[[Words, Scope], list[Statement]]

_ORDERINGS = ("<", "<=", ">", ">=")
_HANDSHAKE = (TCP_FLAGS["syn"], TCP_FLAGS["syn"] | TCP_FLAGS["ack"], TCP_FLAGS["ack"])


def read_test(key: Operand, words: Words, scope: Scope) -> Compare | Below | InSet:
    relation = words.accept("==", "!=", "!", *_ORDERINGS)
    negated, types, word = relation == "!=", types_of(key), words.peek()
    if relation in _ORDERINGS:
        return _ordering(key, relation, words, scope)
    if word == "{" or word.startswith("@"):
        return InSet(key, scope.read_set(words, key, None), negated)
    if types[0] in FLAGS and len(types) == 1:
        return _flags(key, relation, words)
    if isinstance(key, Field) and key.data_type in ADDRESSES and "/" in word:
        return in_cidr(key, prefix(words.take(), key.data_type), negated)
    if types == [DataType.INTERFACE_NAME]:
        return Compare(key, constant(words.take(), types[0]), negated)
    value = read_key(words, types)
    if isinstance(value, Span):
        return InSet(key, scope.add_anonymous(key, [Element(value, None, 0)]), negated)
    return Compare(key, value, negated)


def _ordering(key: Operand, relation: str, words: Words, scope: Scope) -> Below | InSet:
    [data_type] = types_of(key)
    value = constant(words.take(), data_type)
    if isinstance(key, Random) and relation in ("<", ">="):
        return Below(key, data_type.unpack(value), negated=relation == ">=")
    is_from_below = relation in (">=", "<")
    span = Span(value, b"\xff" * len(value)) if is_from_below else Span(bytes(len(value)), value)
    name = scope.add_anonymous(key, [Element(span, None, 0)])
    return InSet(key, name, negated="=" not in relation)


def _flags(key: Operand, relation: str, words: Words) -> Compare:
    [data_type] = types_of(key)
    value = read_bits(words, data_type)
    if words.accept("/"):
        key = Masked(key, read_bits(words, data_type), bytes(len(value)))
    elif isinstance(key, Field) and relation in ("", "!"):
        return has_bits(key, data_type.unpack(value), negated=bool(relation))
    elif relation in ("", "!"):
        raise NotModelled("a test of masked flags")
    return Compare(key, value, relation == "!=")


def _is_negated(words: Words) -> bool:
    return words.accept("==", "!=") == "!="


def _choice(words: Words, **numbers: int) -> str:
    """One of these names, which `nft --numeric` prints as its number."""
    word = words.expect(*numbers, *map(str, numbers.values()))
    return next(name for name, number in numbers.items() if word in (name, str(number)))


def _family(words: Words, scope: Scope) -> list[Statement]:
    negated = _is_negated(words)
    is_ipv4 = _choice(words, ipv4=2, ipv6=10) == "ipv4"
    if (is_ipv4 == (scope.family is Family.IPV4)) == negated:
        raise OtherFamily
    return []


def _packet_type(words: Words, scope: Scope) -> list[Statement]:
    negated = _is_negated(words)
    is_unicast = _choice(words, host=0, unicast=0, broadcast=1, multicast=2) in ("host", "unicast")
    return [foreign.Never("meta pkttype")] if is_unicast == negated else []


def _direction(words: Words, scope: Scope) -> list[Statement]:
    negated = _is_negated(words)
    is_reply = _choice(words, original=0, reply=1) == "reply"
    return [foreign.InDirection("ct direction", is_reply != negated)]


def _chance(words: Words, scope: Scope) -> list[Statement]:
    """How nft shows the `statistic` match of iptables."""
    for word in ("&", "2147483647", "<"):
        words.expect(word)
    share = DataType.INTEGER.unpack(constant(words.take(), DataType.INTEGER))
    return [foreign.Chance("meta random", share / 2**31)]


def _reverse_path(words: Words, scope: Scope) -> list[Statement]:
    selectors = set()
    while words.accept("."):
        selectors.add(words.expect("iif", "mark"))
    words.expect("oif", "check")
    negated = _is_negated(words)
    exists = _choice(words, missing=0, exists=1) == "exists"
    return [foreign.ReversePath("fib saddr", "iif" in selectors, exists != negated)]


def _tcp_flags(words: Words, scope: Scope) -> list[Statement]:
    mask = _tcp_bits(words) if words.accept("&") else None
    relation = words.accept("==", "!=", "!")
    value = _tcp_bits(words)
    if words.accept("/"):
        mask, relation = _tcp_bits(words), relation or "=="
    if relation in ("", "!"):
        mask, value, relation = value & (mask or 0xFF), 0, "==" if relation else "!="
    compare = eq if relation == "==" else ne
    answers = [compare(flags & (0xFF if mask is None else mask), value) for flags in _HANDSHAKE]
    return [is_protocol(Transport.TCP), foreign.InHandshake("tcp flags", *answers)]


def _tcp_bits(words: Words) -> int:
    is_bracketed, bits = words.accept("("), 0
    while True:
        word = words.take()
        bits |= TCP_FLAGS.get(word) or int(word, 0)
        if not words.accept(",", "|"):
            break
    if is_bracketed:
        words.expect(")")
    return bits


# The matches that have no Field, by their first two words, which the caller takes.
SPECIAL_MATCHES: dict[str, Reader] = {
    "meta nfproto": _family,
    "meta pkttype": _packet_type,
    "meta random": _chance,
    "ct direction": _direction,
    "fib saddr": _reverse_path,
    "tcp flags": _tcp_flags,
}
