"""Reads one rule. A statement that isn't modelled stays in it as text."""

import re

from proxy.kernel.nftables.rules import (
    Assign,
    Field,
    Opaque,
    Rule,
    Statement,
    VerdictMap,
    is_protocol,
)
from proxy.net import Transport
from simulator.dumps.limits import MAX_STATEMENTS
from simulator.dumps.nft.actions import ACTIONS, read_value
from simulator.dumps.nft.expressions import FIELDS, Expressions, OtherFamily
from simulator.dumps.nft.matches import SPECIAL_MATCHES, read_test
from simulator.dumps.nft.scope import Scope
from simulator.dumps.nft.values import VERDICTS, read_verdict
from simulator.dumps.nft.words import NotModelled, Words
from simulator.walk.engines.nftables import foreign

_PROTOCOLS = {protocol.label: protocol for protocol in Transport}
_OTHER_PROTOCOLS = {"icmp", "icmpv6", "igmp", "ah", "esp", "comp", "dccp", "udplite", "gre"}
# A statement that starts with one of these only looks, unless it has one of `_DOING` too.
_LOOKING = re.compile(
    r"meta|ct|fib|rt|ip6?|th|tcp|udp|sctp|ether|vlan|socket|osf|counter|quota|numgen|jhash|symhash"
    r"|mark|[io]if(name|type|group)?|exthdr|frag|hbh|dst|mh|srh|ipsec|@\w+"
)
_DOING = {"set", "vmap"}
_KEYWORDS = {*ACTIONS, *VERDICTS, "comment", "queue", "tproxy", "dup", "fwd", "synproxy", "flow"}
# After one of these, a field's name is still part of the same statement.
_JOINING = {
    *(".", "set", "original", "reply", "in", "out", "socket", "jhash", "vxlan", "gre", "ct"),
    *("saddr", "daddr", "iif", "mark"),  # as in `fib saddr . iif oif`
}
# They change nothing that a walk looks at.
_HARMLESS = (
    *("meta nftrace set", "tcp option maxseg size set", "ip dscp set", "ip6 dscp set"),
    *("flow add @", "flow offload @", "ct helper set"),
)
_OWNER = re.compile(r"(?:meta )?sk([ug])id (!= )?(\d{1,10})")


def read_rule(text: str, scope: Scope) -> Rule:
    """Raises MissingError, or ValueError for a rule that no kernel would hold."""
    words, comment = Words(text), ""
    statements: list[Statement] = []
    for _ in range(MAX_STATEMENTS):
        start, first = words.at, words.peek()
        if not first:
            return Rule(tuple(statements), comment)
        if first == "comment" and words.peek(1):
            words.take()
            comment = words.take().strip('"')
            continue
        try:
            statements += _read_statement(words, scope)
        except OtherFamily:
            return Rule((*statements, foreign.Never(text)), comment)
        except ValueError:
            words.at = start
            statements += _pass_over(words)
    raise ValueError(f"a rule must have fewer than {MAX_STATEMENTS} statements")


def _read_statement(words: Words, scope: Scope) -> list[Statement]:
    first = words.peek()
    if first in VERDICTS:
        return [read_verdict(words)]
    if first in ACTIONS:
        return ACTIONS[words.take()](words, scope)
    special = SPECIAL_MATCHES.get(f"{first} {words.peek(1)}")
    if special and words.peek(2) != "type":
        words.at += 2
        return special(words, scope)
    statements = _read_with_operand(words, scope)
    if words.peek() in (".", "&", "|", "^", "<<", ">>", "+", "-", "/", ",", "map", "offset"):
        raise NotModelled("the statement goes on")
    return statements


def _read_with_operand(words: Words, scope: Scope) -> list[Statement]:
    start, expressions = words.at, Expressions(words, scope)
    key = expressions.key()
    statement: Statement
    if any(expressions.originals):
        if not all(expressions.originals):
            raise NotModelled("fields of two packets")
        test = read_test(key, words, scope)
        statement = foreign.OnOriginal(words.since(start), test)
    elif words.accept("vmap"):
        statement = VerdictMap(key, scope.read_set(words, key, ()))
    elif isinstance(key, Field) and words.accept("set"):
        statement = Assign(key, read_value(expressions, words, [key.data_type]))
    else:
        statement = read_test(key, words, scope)
    return [*expressions.implied, statement]


def _pass_over(words: Words) -> list[Statement]:
    """Take the words up to the next statement, whose matches may yet rule the packet out."""
    start, depth = words.at, 0
    seen = [first := words.take()]
    while words.peek() and (depth or not _is_at_statement(words, seen[-1])):
        seen.append(words.take())
        depth += (seen[-1] == "{") - (seen[-1] == "}")
    text = words.since(start)
    if first in _OTHER_PROTOCOLS:
        return [foreign.Never(text)]
    implied: list[Statement] = [is_protocol(_PROTOCOLS[first])] if first in _PROTOCOLS else []
    if text.startswith(_HARMLESS):
        return implied
    if first == "limit":
        return [foreign.WithinLimit(text, "over" in seen or 'inv "True"' in text)]
    if owner := _OWNER.fullmatch(text):
        return [foreign.OwnedBy(text, owner[1] == "g", int(owner[3]), bool(owner[2]))]
    only_looks = _LOOKING.fullmatch(first) and _DOING.isdisjoint(seen)
    return [*implied, foreign.Unsure(text) if only_looks and "#" not in seen else Opaque(text)]


def _is_at_statement(words: Words, previous: str) -> bool:
    word, pair = words.peek(), f"{words.peek()} {words.peek(1)}"
    is_field = word in FIELDS or pair in FIELDS or pair in SPECIAL_MATCHES
    is_keyword = word in _KEYWORDS and previous != "flow"  # as in `flow add`
    return is_keyword or (is_field and previous not in _JOINING)
