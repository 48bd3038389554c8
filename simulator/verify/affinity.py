"""Holds session affinity to its promises, which takes real connections and the passing of time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from simulator.running.simulation import Simulation
from simulator.verify.blame import refused_by_policy
from simulator.verify.cases import Case
from simulator.verify.judge import Judge, Verdicts
from simulator.verify.oracle.predict import Oracle

# How many of a port's endpoints a client is pinned to in turn. Each costs a walk to all the others.
_MOST_PINS = 3
# Below the ports that traces send from.
_FIRST_PORT = 1024


class AffinityCheck:
    def __init__(self, simulation: Simulation, oracle: Oracle, judge: Judge) -> None:
        self._simulation = simulation
        self._oracle = oracle
        self._compare = judge.compare
        self._connections: Counter[object] = Counter()

    def of(self, cases: Iterable[Case]) -> Verdicts:
        by_timeout: dict[int, list[list[Case]]] = defaultdict(list)
        for visits in visits_with_affinity(filter(self._is_sticky, cases)):
            by_timeout[visits[0].affinity_seconds].append(visits)
        for seconds, groups in sorted(by_timeout.items()):
            yield from self._check(seconds, groups)

    def _is_sticky(self, case: Case) -> bool:
        """A pin is learnt from a delivery, so every ending must be one."""
        return bool(case.affinity_seconds) and all(
            ending.destination for ending in self._oracle.predict(case.probe)
        )

    def _check(self, seconds: int, groups: Sequence[Sequence[Case]]) -> Verdicts:
        """Each group is one client's ways to one Service port through one node."""
        pools = [
            sorted(each.destination or "" for each in self._oracle.predict(first.probe))
            for first, *_ in groups
        ]
        for turn in range(_MOST_PINS):
            due = [
                (visits, pool[turn])
                for visits, pool in zip(groups, pools, strict=True)
                if turn < (1 if self._is_for_ever(visits[0]) else len(pool))
            ]
            for visits, endpoint in due:
                yield from self._visit(visits, endpoint)
            self._outwait(seconds)
        pins = [(first, self._connect(first)) for first, *_ in groups]
        for moment in ("just within the timeout", "just within the renewed timeout"):
            self._simulation.wait(seconds - 0.25)
            for first, pin in pins:
                yield first, self._compare(first, pin, moment)
                self._connect(first)
        self._outwait(seconds)
        for first, pin in pins:
            kept = pin if self._is_for_ever(first) else None
            yield first, self._compare(first, kept, "after the timeout")

    def _is_for_ever(self, case: Case) -> bool:
        return self._oracle.traits_on(case.node).is_windows

    def _visit(self, visits: Sequence[Case], endpoint: str) -> Verdicts:
        """Call each frontend twice, and end up at `endpoint` wherever there is a choice."""
        pin = None
        for case in visits:
            if pin:
                traits = self._oracle.traits_on(case.node)
                shared = pin if traits.shares_affinity_between_frontends else None
                yield case, self._compare(case, shared, "after calling another frontend")
            pin = self._connect(case, endpoint)
            yield case, self._compare(case, pin, "on returning")

    def _connect(self, case: Case, endpoint: str | None = None) -> str | None:
        """From a port of its own, so that no later connection is taken for part of this flow."""
        client = case.subject, case.probe.sender
        self._connections[client] += 1
        sender = replace(case.probe.sender, port=_FIRST_PORT + self._connections[client])
        self._simulation.send(replace(case.probe, sender=sender), endpoint)
        sent = self._simulation.sent
        # A client is pinned even if a network policy then refuses it.
        return (sent.destination or refused_by_policy(sent)) if sent else None

    def _outwait(self, seconds: int) -> None:
        self._simulation.wait(seconds + self._oracle.traits.affinity_slack_seconds)


def visits_with_affinity(cases: Iterable[Case]) -> list[list[Case]]:
    """The cases with affinity, grouped by Service port, family, node and client."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        if case.affinity_seconds:
            probe = case.probe
            groups[case.subject, len(probe.address), case.node, probe.sender].append(case)
    return list(groups.values())
