"""Walk every case, and hold it against the oracle."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

from proxy.net import format_host_port
from proxy.settings import Settings
from simulator.cluster import Cluster
from simulator.outcome import Verdict
from simulator.simulation import Simulation
from simulator.verify.cases import Case, Cases, with_clients
from simulator.verify.endings import agree, describe, endings_of
from simulator.verify.oracle.predict import Oracle
from simulator.verify.report import Failure, Suite
from simulator.verify.warnings import doubts_about

# Yields the cases that it is given, and may show how far they have got.
Progress: TypeAlias = Callable[[Sequence[Case]], Iterable[Case]]
_Verdicts: TypeAlias = Iterator[tuple[Case, Failure | None]]


class Verifier:
    """For one run, since checking affinity leaves state in the simulation."""

    def __init__(self, cluster: Cluster, settings: Settings, nodes: Collection[str] = ()) -> None:
        [cluster] = with_clients(cluster)
        self.simulation = Simulation(cluster, settings)
        self._oracle = Oracle(cluster, settings)
        self._cases = list(Cases(cluster, self._oracle.catalog, self._oracle.sites, nodes))

    def suite(self, name: str, progress: Progress = iter) -> Suite:
        suite = Suite(name=name, mode=self.simulation.settings.mode)
        suite.warnings = doubts_about(self.simulation.cluster, self._oracle.catalog)
        for case, failure in self.check(progress):
            suite.record(case.subject, failure)
        return suite

    def check(self, progress: Progress = iter) -> _Verdicts:
        for case in progress(self._cases):
            yield case, self._compare(case)
        by_timeout: dict[int, list[list[Case]]] = defaultdict(list)
        for visits in visits_with_affinity(self._cases):
            by_timeout[visits[0].affinity_seconds].append(visits)
        for seconds, groups in sorted(by_timeout.items()):
            yield from self._check_affinity(seconds, groups)

    def _check_affinity(self, seconds: int, groups: Sequence[Sequence[Case]]) -> _Verdicts:
        """Each group is one client's ways to one Service port through one node."""
        traits, simulation = self._oracle.traits, self.simulation
        pins = [self._connect(first) for first, *_ in groups]
        for (first, *others), pin in zip(groups, pins, strict=True):
            yield first, self._compare(first, pin, "on returning")
            shared = pin if traits.shares_affinity_between_frontends else None
            for case in others:
                yield case, self._compare(case, shared, f"after calling the {first.target}")
        for moment in ("just within the timeout", "just within the renewed timeout"):
            simulation.wait(seconds - 0.25)
            for (first, *_), pin in zip(groups, pins, strict=True):
                yield first, self._compare(first, pin, moment)
                self._connect(first)
        simulation.wait(seconds + traits.affinity_slack_seconds)
        for first, *_ in groups:
            yield first, self._compare(first, None, "after the timeout")

    def _connect(self, case: Case) -> str | None:
        self.simulation.send(case.probe)
        return self.simulation.sent and self.simulation.sent.destination

    def _compare(self, case: Case, pinned: str | None = None, moment: str = "") -> Failure | None:
        expected = self._oracle.predict(case.probe, pinned)
        outcomes = self.simulation.trace(case.probe)
        actual = endings_of(outcomes, like=expected)
        if agree(expected, actual, is_spread=self._oracle.spreads_evenly):
            return None
        probe = case.probe
        spot = f"{format_host_port(probe.address, probe.port)}/{probe.protocol.name}"
        reasons = {each.reason for each in outcomes if each.verdict is not Verdict.DELIVERED}
        return Failure(
            f"{case.target} {spot} from {case.source} on {case.node} {moment}".strip(),
            f"expected {describe(expected)}; got {describe(actual)}"
            + "".join(f" ({reason})" for reason in sorted(reasons)[:1] if reason),
        )


def visits_with_affinity(cases: Iterable[Case]) -> list[list[Case]]:
    """The cases with affinity, grouped by Service port, family, node and client."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        if case.affinity_seconds:
            probe = case.probe
            groups[case.subject, len(probe.address), case.node, probe.sender].append(case)
    return list(groups.values())
