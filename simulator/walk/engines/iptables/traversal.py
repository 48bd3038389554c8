"""One packet's way through one iptables table, from one hook."""

from enum import Enum, auto
from functools import partial
from typing import TypeAlias

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import NAT
from proxy.kernel.iptables.writer import format_rule
from simulator.model.outcome import Site
from simulator.walk.engines.iptables.chains import Chains, Step
from simulator.walk.engines.iptables.foreign import UNLISTED_CHAIN, effect_of, is_harmless
from simulator.walk.engines.iptables.matches import act, trouble_with
from simulator.walk.packet import Packet


class Fate(Enum):
    CONTINUE = auto()  # with the next rule
    RETURN = auto()
    ACCEPT = auto()
    DROP = auto()


# A rule's index, and how many of its matches are already settled.
_Place: TypeAlias = tuple[int, int]

_FATES = {verdict: Fate[verdict] for verdict in r.Verdict}
# Looking a member up on its enum is slow enough to matter here.
_CONTINUE, _RETURN, _ACCEPT, _DROP = Fate.CONTINUE, Fate.RETURN, Fate.ACCEPT, Fate.DROP
# A scan of more rules than this is worth sharing among the branches that follow it.
_LONG_SCAN = 8


class Traversal:
    def __init__(self, chains: Chains, packet: Packet) -> None:
        self._chains = chains
        self._packet = packet

    def run(self, chain: str) -> None:
        fate = self._run_chain(chain)
        is_policy = fate is _RETURN
        if is_policy:
            fate = _FATES[self._chains.table.policies[chain]]
        if fate is _DROP:
            if is_policy:
                self._packet.record(Site(self._chains.name, chain, "policy DROP"))
                self._packet.drop(f"the policy of chain {chain} drops it")
            self._packet.drop()

    def _run_chain(self, name: str) -> Fate:
        packet, chain = self._packet, self._chains[name]
        steps = chain.steps_for(packet.header.destination) if chain.is_filed else chain.steps
        if chain.has_draws or len(steps) > _LONG_SCAN:
            return self._run_shared(steps)
        for step in steps:
            result: bool | None = True
            for test in step.tests:
                if not (result := test(packet)):
                    break
            if result is not False:
                fate = self._carry_out(step) if result else self._run_rule(step, 0)
                if fate is not _CONTINUE:
                    return fate
        return _RETURN

    def _run_shared(self, steps: list[Step]) -> Fate:
        """Each search for the next rule is made once, for all the branches that part after it."""
        branch, start = self._packet.branch, 0
        while start < len(steps):
            places, odds = branch.once(partial(self._candidates, steps, start))
            index, settled = places[branch.choose_weighted(odds) if len(odds) > 1 else 0]
            if index == len(steps):
                break
            fate = self._run_rule(steps[index], settled)
            if fate is not _CONTINUE:
                return fate
            start = index + 1
        return _RETURN

    def _candidates(self, steps: list[Step], start: int) -> tuple[list[_Place], list[float]]:
        """Which rule may be the next to do anything, and how likely each is.

        A whole run of draws becomes one choice, or a pool's cost would be the square of its size.
        """
        places: list[_Place] = []
        odds: list[float] = []
        left, packet = 1.0, self._packet
        for index in range(start, len(steps)):
            settled = 0
            result: bool | None = True
            for test in steps[index].tests:
                if not (result := test(packet)):
                    break
                settled += 1
            if result is False:
                continue
            draw = None if result else steps[index].matches[settled]
            if not isinstance(draw, r.Chance) or draw.negated or not 0 < draw.probability < 1:
                return [*places, (index, settled)], [*odds, left]
            places.append((index, settled + 1))
            odds.append(left * draw.probability)
            left *= 1 - draw.probability
        return [*places, (len(steps), 0)], [*odds, left]

    def _run_rule(self, step: Step, settled: int) -> Fate:
        packet, undecided = self._packet, None
        for match, test in zip(step.matches[settled:], step.tests[settled:], strict=True):
            result = test(packet)
            if result is None and not (type(match) is r.OpaqueMatch and is_harmless(step.target)):
                result = act(match, packet)
            if result is None:
                undecided = undecided or match
            elif not result:
                return _CONTINUE
        if undecided is not None and (
            is_harmless(step.target) or not packet.doubt(step.site, trouble_with(undecided, packet))
        ):
            return _CONTINUE
        return self._carry_out(step)

    def _carry_out(self, step: Step) -> Fate:
        packet, target, site = self._packet, step.target, step.site
        if type(target) is r.Jump:
            packet.record(site)
            fate = self._run_chain(target.chain) if self._chains[target.chain].steps else _RETURN
            return _CONTINUE if fate is _RETURN else fate
        if type(target) is r.Verdict:
            packet.record(site)
            return _FATES[target]
        if type(target) is r.Goto:
            packet.record(site)
            return self._run_chain(target.chain)
        if type(target) is r.OpaqueTarget and not is_harmless(target):
            return self._carry_out_foreign(target, site)
        packet.record(site)
        return _alter(target, packet)

    def _carry_out_foreign(self, target: r.OpaqueTarget, site: Site) -> Fate:
        if target.name == UNLISTED_CHAIN:
            self._packet.end_unknown(site, f"the dump lacks chain {target.words[0]}")
        effect = effect_of(target, self._chains.name.startswith(NAT))
        if effect is None:
            self._packet.give_up(site, format_rule(r.Rule((), target)))
        self._packet.record(site)
        return _ACCEPT if effect(self._packet) else _CONTINUE


def _alter(target: r.Target | None, packet: Packet) -> Fate:
    if type(target) is r.SetMark:
        packet.mark = packet.mark & ~target.mask ^ target.value
        return _CONTINUE
    if type(target) is r.Dnat:
        packet.dnat(target.address, target.port)
    elif type(target) is r.Masquerade:
        packet.masquerade(target.random_fully)
    elif type(target) is r.Snat:
        packet.snat(target.address, None, target.random_fully)
    elif type(target) is r.Reject:
        packet.reject()
    else:
        return _CONTINUE
    return _ACCEPT
