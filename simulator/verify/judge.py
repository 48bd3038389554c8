"""Holds one walk against the oracle."""

from collections.abc import Iterator
from typing import TypeAlias

from proxy.net import format_host_port
from simulator.model.outcome import Outcome, Verdict
from simulator.running.simulation import Simulation
from simulator.verify.blame import RealNodes, blame
from simulator.verify.cases import Case
from simulator.verify.endings import agree, describe, endings_of
from simulator.verify.oracle.predict import Endings, Oracle
from simulator.verify.report import Failure

Verdicts: TypeAlias = Iterator[tuple[Case, Failure | None]]


class Judge:
    def __init__(self, simulation: Simulation, oracle: Oracle, real: RealNodes | None) -> None:
        self._simulation = simulation
        self._oracle = oracle
        self._real = real

    def compare(self, case: Case, pinned: str | None = None, moment: str = "") -> Failure | None:
        return self.judge(case, self._simulation.trace(case.probe), pinned, moment)

    def judge(
        self, case: Case, outcomes: list[Outcome], pinned: str | None = None, moment: str = ""
    ) -> Failure | None:
        arriving = self._real.as_it_arrives(case.probe, outcomes[0]) if self._real else case.probe
        expected = self._oracle.predict(arriving, pinned)
        if self._real:
            outcomes = [self._real.excuse(outcome, expected, case) for outcome in outcomes]
        actual = endings_of(outcomes, like=expected)
        is_hashed = len(expected) > 1 and self._oracle.draw(arriving)
        is_spread = self._oracle.spreads_evenly and not is_hashed
        if agree(expected, actual, is_spread=is_spread) and not (is_hashed and len(actual) > 1):
            return None
        wanted = f"{'a hash to pick one of ' if is_hashed else ''}{describe(expected)}"
        why = self._why(case, expected, outcomes)
        return Failure(
            f"{connection_of(case)} {moment}".strip(),
            f"expected {wanted}; got {describe(actual)}" + (why and f" ({why})"),
        )

    def _why(self, case: Case, expected: Endings, outcomes: list[Outcome]) -> str:
        if self._real:
            return blame(case.node, expected, outcomes)
        reasons = (each.reason for each in outcomes if each.verdict is not Verdict.DELIVERED)
        return min(reasons, default="")


def connection_of(case: Case) -> str:
    probe = case.probe
    spot = f"{format_host_port(probe.address, probe.port)}/{probe.protocol.name}"
    return f"{case.target} {spot} from {case.source} on {case.node}"
