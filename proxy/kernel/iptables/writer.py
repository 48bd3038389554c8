"""Writes rules, tables and transactions as the text that iptables-restore loads."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import (
    BUILT_IN_CHAINS,
    MAX_CHAIN_NAME,
    DeleteChain,
    DeleteRule,
    Operation,
    PrependRule,
    SetChain,
    SetPolicy,
    Table,
)
from proxy.kernel.iptables.words import PROTOCOL_NAMES, TCP_FLAGS, quote
from proxy.net import format_address, format_host_port

_IS_CHAIN_NAME = re.compile(rf'(?![-!])[^\s"\0]{{1,{MAX_CHAIN_NAME}}}').fullmatch


def format_rule(rule: r.Rule) -> str:
    """A rule as it follows `-A CHAIN`."""
    parts = [_format_part(match) for match in rule.matches]
    if rule.target is not None:
        parts.append(_format_part(rule.target))
    return " ".join(parts)


def format_tables(tables: Mapping[str, Table]) -> str:
    """Whole tables, as iptables-save prints them."""
    lines = []
    for name, table in tables.items():
        chains = [*table.policies, *sorted(table.chains.keys() - table.policies.keys())]
        lines.append(f"*{name}")
        lines += [f":{chain} {table.policies.get(chain, '-')} [0:0]" for chain in chains]
        for chain in chains:
            lines += _appends(chain, table.chains[chain])
        lines.append("COMMIT")
    return "".join(f"{line}\n" for line in lines)


def format_operations(table: str, operations: Sequence[Operation]) -> list[str]:
    """The lines between `*table` and `COMMIT`, for `iptables-restore --noflush`."""
    declarations: list[str] = []
    changes: list[str] = []
    deletions: list[str] = []
    for operation in operations:
        match operation:
            case SetChain(name, rules):
                # Declaring a chain creates or empties it, unless it is built in.
                is_built_in = name in BUILT_IN_CHAINS[table]
                declarations.append(f"-F {name}" if is_built_in else _declare(name))
                changes += _appends(name, rules)
            case DeleteChain(name):
                if name in BUILT_IN_CHAINS[table]:
                    raise ValueError(f"{name} is built in, and can't be deleted")
                declarations.append(_declare(name))
                deletions.append(f"-X {name}")
            case PrependRule(chain, rule):
                changes.append(f"-I {_chain_name(chain)} {format_rule(rule)}")
            case DeleteRule(chain, rule):
                changes.append(f"-D {_chain_name(chain)} {format_rule(rule)}")
            case SetPolicy(chain, policy):
                changes.append(f"-P {_chain_name(chain)} {policy}")
    return declarations + changes + deletions


def _chain_name(name: str) -> str:
    if not _IS_CHAIN_NAME(name):
        raise ValueError(f"{name!r} can't be the name of a chain")
    return name


def _declare(chain: str) -> str:
    return f":{_chain_name(chain)} - [0:0]"


def _appends(chain: str, rules: Iterable[r.Rule]) -> Iterator[str]:
    return (f"-A {chain} {format_rule(rule)}".rstrip() for rule in rules)


@lru_cache(maxsize=256)  # A few matches recur in nearly every rule.
def _format_part(part: r.Match | r.Target) -> str:
    negation = "! " if getattr(part, "negated", False) else ""
    return _FORMATS[type(part)](part, negation)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}:{last}"


def _protocol(number: int) -> str:
    return PROTOCOL_NAMES.get(number) or str(number)


def _multi_port(match: r.MultiPort, no: str) -> str:
    spans = ",".join(_span(*each) for each in match.ranges)
    return f"-m multiport {no}--{match.side[0] if match.side else ''}ports {spans}"


def _tcp_flags(flags: frozenset[str]) -> str:
    return ",".join(flag for flag in TCP_FLAGS if flag in flags) or "NONE"


def _mark(match: r.Mark, no: str) -> str:
    mask = "" if match.mask == r.ALL_BITS else f"/{match.mask:#x}"
    return f"-m mark {no}--mark {match.value:#x}{mask}"


def _states(match: r.ConntrackState, no: str) -> str:
    return f"-m conntrack {no}--ctstate {','.join(s for s in r.State if s in match.states)}"


def _recent(match: r.Recent, no: str) -> str:
    seconds = f" --seconds {match.seconds}" if match.seconds else ""
    reap = " --reap" if match.reap else ""
    side = "--rsource" if match.side is r.Side.SOURCE else "--rdest"
    return f"-m recent {no}--{match.action}{seconds}{reap} --name {quote(match.name)} {side}"


def _dnat(target: r.Dnat, _: str) -> str:
    address, port = target.address, target.port
    place = format_address(address) if port is None else format_host_port(address, port)
    return f"-j DNAT --to-destination {place}"


def _randomness(target: r.Snat | r.Masquerade) -> str:
    return " --random-fully" if target.random_fully else ""


# Each takes the match or target, and "! " if it is negated.
_FORMATS: dict[type, Callable[[Any, str], str]] = {
    r.Source: lambda m, no: f"{no}-s {m.cidr}",
    r.Destination: lambda m, no: f"{no}-d {m.cidr}",
    r.InInterface: lambda m, no: f"{no}-i {quote(m.name)}",
    r.OutInterface: lambda m, no: f"{no}-o {quote(m.name)}",
    r.IpProtocol: lambda m, no: f"{no}-p {_protocol(m.number)}",
    r.Port: lambda m, no: (
        f"-m {_protocol(m.protocol)} {no}--{m.side[0]}port {_span(m.first, m.last)}"
    ),
    r.MultiPort: _multi_port,
    r.TcpFlags: lambda m, no: (
        f"-m tcp {no}--tcp-flags {_tcp_flags(m.examined)} {_tcp_flags(m.expected)}"
    ),
    r.Comment: lambda m, _: f"-m comment --comment {quote(m.text)}",
    r.Mark: _mark,
    r.ConntrackState: _states,
    r.OriginalAddress: lambda m, no: f"-m conntrack {no}--ctorig{m.side} {m.cidr}",
    r.OriginalPort: lambda m, no: f"-m conntrack {no}--ctorig{m.side}port {_span(m.first, m.last)}",
    r.AddressType: lambda m, no: f"-m addrtype {no}--{m.side}-type {quote(m.type)}",
    r.Chance: lambda m, no: f"-m statistic --mode random {no}--probability {m.probability:.11f}",
    r.Recent: _recent,
    r.InSet: lambda m, no: f"-m set {no}--match-set {quote(m.name)} {','.join(m.sides)}",
    r.IsIpvs: lambda _, no: f"-m ipvs {no}--ipvs",
    r.Count: lambda m, _: f"-m nfacct --nfacct-name {quote(m.name)}",
    r.OpaqueMatch: lambda m, _: " ".join(map(quote, m.words)),
    r.Verdict: lambda t, _: f"-j {t}",
    r.Jump: lambda t, _: f"-j {quote(t.chain)}",
    r.Goto: lambda t, _: f"-g {quote(t.chain)}",
    r.Dnat: _dnat,
    r.Snat: lambda t, _: f"-j SNAT --to-source {format_address(t.address)}{_randomness(t)}",
    r.Masquerade: lambda t, _: f"-j MASQUERADE{_randomness(t)}",
    r.SetMark: lambda t, _: f"-j MARK --set-xmark {t.value:#x}/{t.mask:#x}",
    r.Reject: lambda t, _: f"-j REJECT --reject-with {quote(t.reply)}" if t.reply else "-j REJECT",
    r.OpaqueTarget: lambda t, _: " ".join(map(quote, ("-j", t.name, *t.words))),
}
