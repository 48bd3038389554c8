"""One packet's way through one iptables table, from one hook."""

import re
from functools import partial

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import Rules, Table
from proxy.kernel.iptables.writer import format_rule
from simulator.outcome import Site
from simulator.walk.engines.iptables.foresight import Fate, Foresight, is_harmless
from simulator.walk.engines.iptables.matches import act, fits
from simulator.walk.packet import Packet

_SERVICE_PORT = re.compile(r"[^\s/]+/[^\s/]+(?= |$)")
_NO_TRACKING = (r.OpaqueTarget("NOTRACK"), r.OpaqueTarget("CT", ("--notrack",)))
_PLAIN_TARGETS = (r.Verdict, r.Jump, r.Goto)


class Traversal:
    def __init__(self, name: str, table: Table, packet: Packet) -> None:
        self._name = name
        self._table = table
        self._packet = packet
        # Rules that were passed over though they may have matched, with the verdict that each
        # would have given. They matter only if the packet comes to some other end.
        self._doubts: list[tuple[Fate, Site, str]] = []

    def run(self, chain: str) -> None:
        fate = self._run_chain(chain)
        is_policy = fate is Fate.RETURN
        if is_policy:
            fate = Fate[self._table.policies[chain]]
        self._settle_doubts(fate)
        if fate is Fate.DROP and is_policy:
            self._packet.record(Site(self._name, chain, "policy DROP"))
            self._packet.drop(f"the policy of chain {chain} drops it")
        if fate is Fate.DROP:
            self._packet.drop()

    def _run_chain(self, chain: str) -> Fate:
        rules, branch = self._table.chains[chain], self._packet.branch
        index = -1
        while True:
            places, odds = branch.once(partial(self._candidates, rules, index + 1))
            index, settled = places[branch.choose_weighted(odds) if len(odds) > 1 else 0]
            if index == len(rules):
                return Fate.RETURN
            fate = self._run_rule(chain, rules, index, settled)
            if fate is not Fate.CONTINUE:
                return fate

    def _candidates(self, rules: Rules, start: int) -> tuple[list[tuple[int, int]], list[float]]:
        """Which rule may be the next to do anything, and how likely each is.

        A place is a rule's index and how many of its matches are then settled. A whole run of
        random draws becomes one choice, or a pool's cost would be the square of its size.
        """
        places, odds, left = [], [], 1.0
        for index in range(start, len(rules)):
            matches = rules[index].matches
            if (settled := self._fitting(matches)) is None:
                continue
            draw = matches[settled] if settled < len(matches) else None
            if not isinstance(draw, r.Chance) or draw.negated or not 0 < draw.probability < 1:
                return [*places, (index, settled)], [*odds, left]
            places.append((index, settled + 1))
            odds.append(left * draw.probability)
            left *= 1 - draw.probability
        return [*places, (len(rules), 0)], [*odds, left]

    def _fitting(self, matches: tuple[r.Match, ...]) -> int | None:
        """How many fit before one that needs more than a look. None if one fails first."""
        for count, match in enumerate(matches):
            if not (result := fits(match, self._packet)):
                return count if result is None else None
        return len(matches)

    def _run_rule(self, chain: str, rules: Rules, index: int, settled: int) -> Fate:
        rule, unmodelled = rules[index], None
        for match in rule.matches[settled:]:
            result = act(match, self._packet)
            if result is None:
                unmodelled = unmodelled or match
            elif not result:
                return Fate.CONTINUE
        subject = _SERVICE_PORT.match(rule.comment)
        site = Site(self._name, chain, format_rule(rule), subject[0] if subject else "")
        if unmodelled is None:
            return self._carry_out(rule.target, site)
        self._pass_over(rules, index, site, format_rule(r.Rule((unmodelled,))))
        return Fate.CONTINUE

    def _pass_over(self, rules: Rules, index: int, site: Site, part: str) -> None:
        foresight = Foresight(self._table, self._packet)
        fates = foresight.of_target(rules[index].target) - {Fate.CONTINUE}
        if fates == {Fate.RETURN} == foresight.of_rules(rules[index + 1 :]):
            return
        if fates & {Fate.RETURN, Fate.OTHER}:
            self._packet.give_up(site, part)
        self._doubts += [(fate, site, part) for fate in fates]

    def _settle_doubts(self, fate: Fate) -> None:
        for possible, site, part in self._doubts:
            if possible is not fate:
                self._packet.give_up(site, part)

    def _carry_out(self, target: r.Target | None, site: Site) -> Fate:
        packet = self._packet
        is_effect = not (is_harmless(target) or isinstance(target, _PLAIN_TARGETS))
        if is_effect:
            self._settle_doubts(Fate.OTHER)
        if is_effect and isinstance(target, r.OpaqueTarget) and target not in _NO_TRACKING:
            packet.give_up(site, format_rule(r.Rule((), target)))
        packet.record(site)
        match target:
            case r.Verdict():
                return Fate[target]
            case r.Goto(chain):
                return self._run_chain(chain)
            case r.Jump(chain):
                fate = self._run_chain(chain)
                return Fate.CONTINUE if fate is Fate.RETURN else fate
        return _alter(target, packet)


def _alter(target: r.Target | None, packet: Packet) -> Fate:
    match target:
        case r.Dnat(address, port):
            packet.dnat(address, port)
        case r.Snat(address, random_fully):
            packet.snat(address, None, random_fully)
        case r.Masquerade(random_fully):
            packet.masquerade(random_fully)
        case r.Reject():
            packet.reject()
        case r.SetMark(value, mask):
            packet.mark = packet.mark & ~mask ^ value
        case _ if target in _NO_TRACKING:
            packet.untrack()
    return Fate.ACCEPT if isinstance(target, r.Dnat | r.Snat | r.Masquerade) else Fate.CONTINUE
