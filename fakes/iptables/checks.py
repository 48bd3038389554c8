"""What iptables and the kernel refuse. Where the two variants differ, the stricter one counts."""

import errno
from collections.abc import Mapping

from msgspec import Struct

from fakes.faults import refusal
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import BUILT_IN_CHAINS, FILTER, NAT, Rules
from proxy.kernel.iptables.writer import format_rule
from proxy.net import Family, family_of

_MAX_DEPTH = 15
_MAX_INTERFACE_NAME = 15
# The table that a target needs, and the hooks from which it may be reached.
_PLACES: dict[type, tuple[str, tuple[str, ...]]] = {
    r.Dnat: (NAT, ("PREROUTING", "OUTPUT")),
    r.Snat: (NAT, ("INPUT", "POSTROUTING")),
    r.Masquerade: (NAT, ("POSTROUTING",)),
    r.Reject: (FILTER, BUILT_IN_CHAINS[FILTER]),
}


class Outline(Struct, frozen=True):
    """What the checks of a whole table need to know of a chain."""

    next_chains: frozenset[str]
    target_types: frozenset[type]

    @classmethod
    def of(cls, rules: Rules) -> "Outline":
        return cls(
            frozenset(chain for rule in rules if (chain := rule.next_chain)),
            frozenset(_PLACES.keys() & {type(rule.target) for rule in rules}),
        )


def invalid(subject: str) -> OSError:
    # The programs give no errno, so the real part reports every refusal as this one.
    return refusal(errno.EINVAL, subject)


def check_rule(family: Family, table: str, rule: r.Rule) -> None:
    if fault := _target_fault(family, table, rule) or _match_fault(family, rule):
        raise invalid(f"{fault} in {format_rule(rule)}")


def check_table(table: str, outlines: Mapping[str, Outline]) -> None:
    built_in = BUILT_IN_CHAINS[table]
    for name, outline in outlines.items():
        for callee in outline.next_chains:
            if callee not in outlines or callee in built_in:
                raise invalid(f"chain {name} can't lead to {callee}")
    for hook in built_in:
        _check_reach(hook, outlines)


def _check_reach(hook: str, outlines: Mapping[str, Outline]) -> None:
    reached = {hook}
    for _ in range(_MAX_DEPTH + 1):
        for name in reached:
            for kind in outlines[name].target_types:
                if hook not in _PLACES[kind][1]:
                    raise invalid(f"{kind.__name__} in chain {name}, reached from {hook}")
        reached = {callee for name in reached for callee in outlines[name].next_chains}
    if reached:
        raise invalid(f"a loop or too long a path from {hook} to chain {min(reached)}")


def _target_fault(family: Family, table: str, rule: r.Rule) -> str | None:
    target = rule.target
    needed_table = _PLACES.get(type(target), (table,))[0]
    if needed_table != table or (target is r.Verdict.DROP and table == NAT):
        return f"a target that table {table} doesn't have"
    if isinstance(target, r.Dnat | r.Snat) and family_of(target.address) is not family:
        return "an address of the other family"
    if isinstance(target, r.Dnat) and target.port is not None and not _protocol(rule):
        return "a port without a protocol"
    return None


def _match_fault(family: Family, rule: r.Rule) -> str | None:
    header = [type(match) for match in rule.matches if isinstance(match, r.HEADER_MATCHES)]
    if len(header) != len(set(header)):
        return "a field given twice"
    for match in rule.matches:
        match match:
            case r.Source() | r.Destination() | r.OriginalAddress():
                if match.cidr.family is not family:
                    return "an address of the other family"
            case r.Port() if match.protocol != _protocol(rule):
                return "a port without its protocol"
            case r.InInterface() | r.OutInterface() if len(match.name) > _MAX_INTERFACE_NAME:
                return "too long an interface name"
            case r.Recent() if match.reap and not match.seconds:
                return "--reap without --seconds"
    return None


def _protocol(rule: r.Rule) -> int | None:
    found = (m.number for m in rule.matches if isinstance(m, r.IpProtocol) and not m.negated)
    return next(found, None)
