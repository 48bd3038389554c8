"""Runs one table's chains: rules in order, jumps and gotos, and the base chain's policy."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec.structs import replace

from proxy.kernel.nftables.api import Table, TableId
from proxy.kernel.nftables.rules import (
    Compare,
    InSet,
    Rule,
    Statement,
    Verdict,
    VerdictKind,
    VerdictMap,
)
from proxy.kernel.nftables.text import family_name, format_rule, format_statement
from simulator.outcome import Site
from simulator.walk.engines.nftables.operands import NoValue, Unmodelled
from simulator.walk.engines.nftables.sets import Sets
from simulator.walk.engines.nftables.statements import Step, compile_statement
from simulator.walk.packet import Packet

_Compiled: TypeAlias = tuple[list[Step], Site]

_MAX_DEPTH = 64
# Looking a member up on its enum is slow enough to matter here.
_DROP, _ACCEPT, _CONTINUE = VerdictKind.DROP, VerdictKind.ACCEPT, VerdictKind.CONTINUE
_JUMP = VerdictKind.JUMP


class Chains:
    def __init__(self, table_id: TableId, table: Table, sets: Sets) -> None:
        self._family = table_id.family
        self._label = f"{family_name(table_id.family)} {table_id.name}"
        self._table = table
        self._sets = sets
        self._compiled: dict[str, list[_Compiled]] = {}

    def is_idle(self, name: str) -> bool:
        """Whether no packet can match any of a chain's rules."""
        return not any(map(self._can_match, self._table.chains[name].rules))

    def base(self, name: str, policy: VerdictKind) -> Callable[[Packet], None]:
        drops = policy is _DROP

        def run(packet: Packet) -> None:
            if not self._run(name, packet, 0) and drops:
                packet.record(Site(self._label, name, "policy drop"))
                packet.drop(f"the policy of chain {name} drops it")

        return run

    def _run(self, name: str, packet: Packet, depth: int) -> bool:
        """Whether the packet was accepted, rather than returned to the chain that jumped here."""
        if depth > _MAX_DEPTH:
            packet.drop(f"chain {name} leads back to itself")
        rules = self._compiled.get(name)
        for steps, site in self._compile(name) if rules is None else rules:
            result: object = True
            try:
                for step in steps:
                    if (result := step(packet)) is not True:
                        break
            except NoValue:
                continue
            if result is False:
                continue
            if not isinstance(result, Verdict):
                packet.record(site)
                if callable(result):
                    result(packet)
                    return True
                continue
            packet.record(replace(site, subject=result.comment) if result.comment else site)
            if (is_accepted := self._obey(result, packet, depth)) is not None:
                return is_accepted
        return False

    def _obey(self, verdict: Verdict, packet: Packet, depth: int) -> bool | None:
        """None to go on to the next rule."""
        kind = verdict.kind
        if verdict.chain:
            is_accepted = self._run(verdict.chain, packet, depth + 1)
            return None if kind is _JUMP and not is_accepted else is_accepted
        if kind is _DROP:
            packet.drop()
        return None if kind is _CONTINUE else kind is _ACCEPT

    def _compile(self, name: str) -> list[_Compiled]:
        rules = self._table.chains[name].rules
        compiled = [self._compile_rule(name, rule) for rule in rules if self._can_match(rule)]
        self._compiled[name] = compiled
        return compiled

    def _can_match(self, rule: Rule) -> bool:
        """False if a lookup in an empty set ends the rule before it can do anything."""
        for statement in rule.statements:
            match statement:
                case InSet(_, name, False) | VerdictMap(_, name):
                    if self._sets.is_known(name) and self._sets.is_empty(name):
                        return False
                case Compare() | InSet():
                    pass
                case _:
                    break
        return True

    def _compile_rule(self, chain: str, rule: Rule) -> _Compiled:
        site = Site(self._label, chain, format_rule(rule, self._family))
        return [self._compile_statement(statement, site) for statement in rule.statements], site

    def _compile_statement(self, statement: Statement, site: Site) -> Step:
        try:
            return compile_statement(statement, self._sets)
        except Unmodelled:
            part = format_statement(statement, self._family)
            return lambda packet: packet.give_up(site, part)
