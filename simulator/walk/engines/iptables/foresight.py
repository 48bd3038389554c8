"""What rules might do to a packet, without doing it: whether an unmodelled match matters."""

from collections.abc import Iterable
from enum import Enum, auto

from proxy.kernel.iptables import rules as r
from simulator.walk.engines.iptables.chains import Chains, Step
from simulator.walk.packet import Packet

# They log, or alter what no modelled match looks at.
_HARMLESS = frozenset(
    {"AUDIT", "CHECKSUM", "CLASSIFY", "DSCP", "LOG", "NFLOG", "SECMARK", "TCPMSS", "TOS", "TRACE"}
)


class Fate(Enum):
    CONTINUE = auto()  # with the next rule
    RETURN = auto()
    ACCEPT = auto()
    DROP = auto()
    REJECT = auto()
    OTHER = auto()


def is_harmless(target: r.Target | None) -> bool:
    return target is None or (isinstance(target, r.OpaqueTarget) and target.name in _HARMLESS)


def fate_of_action(target: r.Target | None) -> Fate:
    """For a target that is no verdict, leads to no chain, and isn't harmless."""
    return Fate.REJECT if isinstance(target, r.Reject) else Fate.OTHER


class Foresight:
    def __init__(self, chains: Chains, packet: Packet) -> None:
        self._chains = chains
        self._packet = packet
        self._fates: dict[str, set[Fate]] = {}

    def of_target(self, target: r.Target | None) -> set[Fate]:
        if is_harmless(target):
            return {Fate.CONTINUE}
        if isinstance(target, r.Verdict):
            return {Fate[target]}
        if isinstance(target, r.Goto):
            return self._of_chain(target.chain)
        if isinstance(target, r.Jump):
            fates = self._of_chain(target.chain)
            return {Fate.CONTINUE if fate is Fate.RETURN else fate for fate in fates}
        return {fate_of_action(target)}

    def of_rules(self, steps: Iterable[Step]) -> set[Fate]:
        fates: set[Fate] = set()
        for step in steps:
            results = {test(self._packet) for test in step.tests}
            if False in results:
                continue
            taken = self.of_target(step.target)
            fates |= taken - {Fate.CONTINUE}
            if None not in results and Fate.CONTINUE not in taken:
                return fates
        return fates | {Fate.RETURN}

    def _of_chain(self, name: str) -> set[Fate]:
        if name not in self._fates:
            self._fates[name] = self.of_rules(self._chains[name].steps)
        return self._fates[name]
