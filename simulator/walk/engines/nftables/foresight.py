"""What rules might do to a packet, without doing it: whether an unmodelled match matters."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from proxy.kernel.nftables.api import Table
from proxy.kernel.nftables.rules import (
    Compare,
    InSet,
    Mapped,
    Masked,
    Operand,
    Random,
    Reject,
    Rule,
    Statement,
    Verdict,
    VerdictKind,
    VerdictMap,
    parts_of,
)
from simulator.walk.engines.nftables import foreign
from simulator.walk.engines.nftables.operands import NoValue, Unmodelled
from simulator.walk.engines.nftables.sets import Sets
from simulator.walk.engines.nftables.statements import compile_statement
from simulator.walk.packet import Packet

# A verdict that leads to no chain, a rejection, or None for anything that alters the packet.
Fate: TypeAlias = VerdictKind | Reject | None

MATCHES = (
    Compare,
    InSet,
    foreign.Never,
    foreign.Unsure,
    foreign.Chance,
    foreign.OnOriginal,
    foreign.InDirection,
    foreign.InHandshake,
    foreign.ReversePath,
)
_CONTINUE, _RETURN = VerdictKind.CONTINUE, VerdictKind.RETURN


class Foresight:
    def __init__(self, table: Table, sets: Sets, packet: Packet) -> None:
        self._table = table
        self._sets = sets
        self._packet = packet
        self._fates: dict[str, set[Fate]] = {}

    def of_statements(self, statements: Sequence[Statement]) -> set[Fate]:
        fates: set[Fate] = set()
        for statement in statements:
            if not isinstance(statement, MATCHES):
                return fates | self._of_action(statement)
            fits = self._fits(statement)
            if fits is False:
                break
            if fits is None:
                fates.add(_CONTINUE)
        return {_CONTINUE}

    def of_rules(self, rules: Iterable[Rule]) -> set[Fate]:
        fates: set[Fate] = set()
        for rule in rules:
            taken = self.of_statements(rule.statements)
            fates |= taken - {_CONTINUE}
            if _CONTINUE not in taken:
                return fates
        return fates | {_RETURN}

    def _fits(self, match: Statement) -> bool | None:
        is_random = isinstance(match, Compare) and _draws(match.operand)
        is_random |= isinstance(match, InSet) and _draws(match.key)
        if is_random or isinstance(match, foreign.Chance):
            return None
        try:
            return bool(compile_statement(match, self._sets)(self._packet))
        except NoValue:
            return False
        except Unmodelled:
            return None

    def _of_action(self, action: Statement) -> set[Fate]:
        if isinstance(action, VerdictMap) and not _draws(action.key):
            with suppress(Unmodelled, NoValue):
                found = compile_statement(action, self._sets)(self._packet)
                return self._of_action(found) if isinstance(found, Verdict) else {_CONTINUE}
        if not isinstance(action, Verdict):
            return {action if isinstance(action, Reject) else None}
        if not action.chain:
            return {action.kind}
        if action.chain not in self._fates:
            self._fates[action.chain] = self.of_rules(self._table.chains[action.chain].rules)
        fates = self._fates[action.chain]
        if action.kind is VerdictKind.GOTO:
            return fates
        return {_CONTINUE if fate is _RETURN else fate for fate in fates}


def _draws(operand: Operand) -> bool:
    return any(
        (isinstance(part, Random) and part.modulus > 1)
        or (isinstance(part, Masked) and _draws(part.operand))
        or (isinstance(part, Mapped) and _draws(part.key))
        for part in parts_of(operand)
    )
