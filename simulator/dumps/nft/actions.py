"""Reads the statements that start with a keyword, which the caller takes."""

from functools import partial

from proxy.kernel.nftables.rules import (
    Concat,
    DataType,
    DeleteFromSet,
    Dnat,
    Field,
    Mapped,
    Masquerade,
    Operand,
    Reject,
    Statement,
    UpdateSet,
    is_protocol,
)
from proxy.net import Family, Transport
from simulator.dumps.nft.expressions import Expressions, OtherFamily
from simulator.dumps.nft.matches import Reader
from simulator.dumps.nft.scope import Scope, types_of
from simulator.dumps.nft.values import constant, duration_ms
from simulator.dumps.nft.words import NotModelled, Words
from simulator.walk.engines.nftables import foreign

_LOG_OPTIONS = ("prefix", "level", "group", "snaplen", "queue-threshold")
# Extensions of iptables, in tables that it manages, that neither match nor alter.
_INERT_EXTENSIONS = {"comment", "nfacct", "LOG", "NFLOG", "TRACE", "TCPMSS", "CHECKSUM"}


def _counter(words: Words, scope: Scope) -> list[Statement]:
    while option := words.accept("packets", "bytes", "name"):
        if not words.take().startswith('"') and option == "name":
            raise NotModelled("a map of counters, which ends the rule for a key that it lacks")
    return []


def _log(words: Words, scope: Scope) -> list[Statement]:
    while option := words.accept(*_LOG_OPTIONS, "flags"):
        words.take()
        while option == "flags" and words.accept("sequence", "options", ","):
            pass
    return []


def _extension(words: Words, scope: Scope) -> list[Statement]:
    kind, name = words.expect("match", "target"), words.take().strip('"')
    if name in _INERT_EXTENSIONS:
        return []
    if kind == "target":
        raise NotModelled(name)
    return [foreign.Unsure(f"xt match {name}")]


def _reject(words: Words, scope: Scope) -> list[Statement]:
    if not words.accept("with"):
        return [Reject()]
    kind = words.expect("icmp", "icmpv6", "icmpx", "tcp")
    words.accept("type")
    words.take()
    if kind in ("icmp", "icmpv6") and (kind == "icmp") != (scope.family is Family.IPV4):
        raise OtherFamily
    return [is_protocol(Transport.TCP), Reject()] if kind == "tcp" else [Reject()]


def _masquerade(words: Words, scope: Scope) -> list[Statement]:
    if words.accept("to"):
        words.take()  # A walk doesn't tell which source port it is.
    return [Masquerade(_is_fully_random(words))]


def _is_fully_random(words: Words) -> bool:
    flags = set()
    while flag := words.accept("random", "fully-random", "persistent", ","):
        flags.add(flag)
    return "fully-random" in flags


def _redirect(words: Words, scope: Scope) -> list[Statement]:
    port = constant(words.take().lstrip(":"), DataType.PORT) if words.accept("to") else None
    _is_fully_random(words)
    return [foreign.Translate("redirect", foreign.Nat.REDIRECT, None, port)]


def _nat(kind: foreign.Nat, words: Words, scope: Scope) -> list[Statement]:
    family = words.accept("ip", "ip6")
    if family and (family == "ip") != (scope.family is Family.IPV4):
        raise OtherFamily
    if words.accept("addr"):
        words.expect(".")
        words.expect("port")
    words.expect("to")
    address_type, expressions = Field.daddr(scope.family).data_type, Expressions(words, scope)
    address: Operand | None
    port = None
    if expressions.is_next():
        address = expressions.value([address_type], [address_type, DataType.PORT])
        example = scope.table.sets[address.map].data if isinstance(address, Mapped) else address
        if isinstance(example, Concat):
            if kind is foreign.Nat.SOURCE:
                raise NotModelled("a map of sources with ports")
            _is_fully_random(words)
            return [*expressions.implied, Dnat(address)]
        if words.peek().startswith(":"):
            port = constant(words.take()[1:], DataType.PORT)
    else:
        address, port = _socket(words.take(), address_type, kind)
    _is_fully_random(words)
    if kind is foreign.Nat.DESTINATION and isinstance(address, bytes) and port:
        return [Dnat(Concat((address, port)))]
    return [*expressions.implied, foreign.Translate("nat", kind, address, port)]


def _socket(
    word: str, address_type: DataType, kind: foreign.Nat
) -> tuple[bytes | None, bytes | None]:
    has_port = word.count(":") == 1 or "]:" in word
    host, _, port = word.rpartition(":") if has_port else (word, "", "")
    if kind is foreign.Nat.SOURCE:
        port = port.partition("-")[0]
    address = constant(host.strip("[]"), address_type) if host else None
    return address, constant(port, DataType.PORT) if port else None


def _set_change(verb: str, words: Words, scope: Scope) -> list[Statement]:
    reference, expressions = words.take(), Expressions(words, scope)
    words.expect("{")
    key = expressions.key()
    name, spec = scope.named_set(reference, key)
    timeout_ms = duration_ms(words.take()) if words.accept("timeout") else 0
    data = None
    if spec.data is not None:
        words.expect(":")
        data = read_value(expressions, words, types_of(spec.data))
    words.expect("}")
    if any(expressions.originals) or spec.holds_verdicts or spec.has_intervals:
        raise NotModelled(verb)
    scope.changed_sets.add(name)
    if verb == "delete":
        return [*expressions.implied, DeleteFromSet(name, key, data)]
    timeout_ms = timeout_ms or scope.timeouts_ms.get(name, 0)
    return [*expressions.implied, UpdateSet(name, key, data, timeout_ms)]


def read_value(expressions: Expressions, words: Words, types: list[DataType]) -> Operand:
    if expressions.is_next() or len(types) > 1:
        return expressions.value(types)
    return constant(words.take(), types[0])


ACTIONS: dict[str, Reader] = {
    "counter": _counter,
    "log": _log,
    "xt": _extension,
    "reject": _reject,
    "masquerade": _masquerade,
    "redirect": _redirect,
    "notrack": lambda words, scope: [foreign.Untrack("notrack")],
    "dnat": partial(_nat, foreign.Nat.DESTINATION),
    "snat": partial(_nat, foreign.Nat.SOURCE),
    **{verb: partial(_set_change, verb) for verb in ("add", "update", "delete")},
}
