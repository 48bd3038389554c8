"""Runs one table's chains: rules in order, jumps and gotos, and the base chain's policy."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from fakes.quotes import Quotes
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.nftables.api import Table, TableId
from proxy.kernel.nftables.rules import (
    Compare,
    InSet,
    Rule,
    Verdict,
    VerdictKind,
    VerdictMap,
)
from proxy.kernel.nftables.text import family_name, format_rule, format_statement
from simulator.model.outcome import Site
from simulator.walk.engines.nftables.foreign import MATCHES
from simulator.walk.engines.nftables.operands import NoValue, Unmodelled
from simulator.walk.engines.nftables.sets import Sets
from simulator.walk.engines.nftables.statements import Step, compile_selection, compile_statement
from simulator.walk.packet import Packet

_Compiled: TypeAlias = tuple[list[Step], Site]

_MAX_DEPTH = 64
# Looking a member up on its enum is slow enough to matter here.
_DROP, _ACCEPT, _CONTINUE = VerdictKind.DROP, VerdictKind.ACCEPT, VerdictKind.CONTINUE
_JUMP = VerdictKind.JUMP


class Chains:
    def __init__(self, table_id: TableId, table: Table, sets: Sets, quotes: Quotes) -> None:
        self._id = table_id
        self._family = table_id.family
        # A dump's `inet` table is held once for each family, and has its own in its name.
        has_family = table_id.name.startswith("inet ")
        self._label = ("" if has_family else f"{family_name(table_id.family)} ") + table_id.name
        # Other programs' comments may say anything.
        self._names_services = table_id.name == TABLE_NAME
        self._quotes = quotes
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
            is_named = result.comment and self._names_services
            packet.record(replace(site, subject=result.comment) if is_named else site)
            if (is_accepted := self._obey(result, packet, depth)) is not None:
                return is_accepted
        return False

    def _obey(self, verdict: Verdict, packet: Packet, depth: int) -> bool | None:
        """None to go on to the next rule."""
        kind = verdict.kind
        if verdict.chain:
            if depth >= _MAX_DEPTH:
                packet.drop(f"chain {verdict.chain} leads back to itself")
            is_accepted = self._run(verdict.chain, packet, depth + 1)
            return None if kind is _JUMP and not is_accepted else is_accepted
        if kind is _DROP:
            packet.drop()
        return None if kind is _CONTINUE else kind is _ACCEPT

    def _compile(self, name: str) -> list[_Compiled]:
        rules = self._table.chains[name].rules
        usable = [index for index, rule in enumerate(rules) if self._can_match(rule)]
        compiled = [self._compile_rule(name, index) for index in usable]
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

    def _compile_rule(self, chain: str, index: int) -> _Compiled:
        rule = self._table.chains[chain].rules[index]
        if quotes := self._quotes.get((self._id, chain)):
            quote = quotes[index]
            site = Site(self._label, chain, quote.text, quote.subject, quote.origin)
        else:
            site = Site(self._label, chain, format_rule(rule, self._family))
        return self._steps(rule, site), site

    def _steps(self, rule: Rule, site: Site) -> list[Step]:
        """A match that isn't modelled waits for the rest, which may yet rule the packet out."""
        match rule.statements:
            case InSet(_, name, False) as test, Verdict() as verdict if self._sets.is_known(name):
                with suppress(Unmodelled):
                    return [compile_selection(test, verdict, self._sets)]
        steps: list[Step] = []
        undecided: list[Step] = []
        for statement in rule.statements:
            is_match = isinstance(statement, MATCHES)
            if not is_match:
                steps += undecided[:1]
                undecided = []
            try:
                steps.append(compile_statement(statement, self._sets))
            except Unmodelled:
                part = format_statement(statement, self._family)
                if not is_match:
                    return [*steps, partial(_give_up, site, part)]
                undecided.append(partial(_doubt, site, f"`{part}` is not modelled"))
        # A rule of nothing but matches does nothing either way.
        return [lambda packet: False] if undecided else steps


def _doubt(site: Site, trouble: str, packet: Packet) -> bool:
    return packet.doubt(site, trouble)


def _give_up(site: Site, part: str, packet: Packet) -> bool:
    packet.give_up(site, part)
