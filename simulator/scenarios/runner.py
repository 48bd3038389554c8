"""Run a scenario on any test bed, and judge what came of each connection."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome, Probe
from simulator.scenarios.expectation import Expectation
from simulator.scenarios.script import (
    Action,
    Check,
    ProxyOptions,
    RestartProxies,
    Scenario,
    Update,
    Wait,
)

# Paced connections miss one of two endpoints once in a thousand million runs.
_MOST_PACED_CONNECTIONS = 30


class Bed(Protocol):
    """A cluster that already runs `scenario.cluster` with `scenario.options`, in one mode."""

    def update(self, cluster: Cluster) -> None:
        """Make the objects equal these, and return once rules and flows have caught up."""

    def restart_proxies(self, options: ProxyOptions) -> None:
        """Stop every proxy, start it with these options, and return once it has synced."""

    def wait(self, seconds: float) -> None: ...

    def send(self, probe: Probe) -> Outcome:
        """Make one connection. A sender with a port keeps its socket from one call to the next."""

    def explore(self, probes: Sequence[tuple[Probe, int]]) -> Sequence[Sequence[Outcome]]:
        """Every way in which new connections end, for each probe. Probabilities are not read.

        The number is how many endpoints are expected, for a bed that has to sample. The probes
        don't depend on each other, so they may run at once.
        """

    def weigh(self, probe: Probe) -> tuple[Sequence[Outcome], int | None]:
        """The endings with their probabilities, and the size of the sample if it took one."""

    def counts(self) -> Counter[tuple[str, ...]]:
        """The series of `--service-metrics`, summed over the nodes."""


class Result(Struct, frozen=True, kw_only=True):
    step: str
    connection: str
    # Empty if the check passed.
    faults: tuple[str, ...]
    # Why upstream's kube-proxy is known to fail this check in this mode.
    upstream_differs: str | None
    probe: Probe
    outcomes: tuple[Outcome, ...]

    def __str__(self) -> str:
        return f"{self.step}: {self.connection}: {'; '.join(self.faults) or 'ok'}"


def run_scenario(scenario: Scenario, mode: str, bed: Bed) -> list[Result]:
    """One result for each check. A failed check doesn't stop the run."""
    return list(_Run(scenario.options, mode, bed).results(scenario.actions))


class _Run:
    def __init__(self, options: ProxyOptions, mode: str, bed: Bed) -> None:
        self._options = options
        self._mode = mode
        self._bed = bed
        self._remembered: dict[str, str | None] = {}

    def results(self, actions: Iterable[Action]) -> Iterator[Result]:
        for is_batch, group in groupby(filter(self._applies, actions), _is_stateless_check):
            if is_batch:
                yield from self._explore([check for check in group if isinstance(check, Check)])
            else:
                yield from filter(None, map(self._act, group))

    def _applies(self, action: Action) -> bool:
        if isinstance(action, Check):
            return self._mode in action.expectations
        return isinstance(action, Update) or self._mode in action.modes

    def _act(self, action: Action) -> Result | None:
        match action:
            case Update(cluster):
                self._bed.update(cluster)
            case Wait(seconds):
                self._bed.wait(seconds)
            case RestartProxies(options):
                self._options = options or self._options
                self._bed.restart_proxies(self._options)
            case Check(pause=None):
                return self._send_once(action)
            case Check(pause=pause) if pause:
                return self._send_paced(action, pause)
        return None

    def _explore(self, checks: Sequence[Check]) -> Iterator[Result]:
        probes = [(check.probe, len(self._expected(check).endpoints or "1")) for check in checks]
        for check, outcomes in zip(checks, self._bed.explore(probes), strict=True):
            expectation = self._expected(check)
            more = (
                expectation.wrong_shares(*self._bed.weigh(check.probe))
                if expectation.shares
                else ()
            )
            yield self._judge(check, outcomes, more, complete=True)

    def _send_once(self, check: Check) -> Result:
        before = Counter() if check.counted is None else self._bed.counts()
        outcome = self._bed.send(check.probe)
        more = (
            [] if check.counted is None else _miscounts(check.counted, before, self._bed.counts())
        )
        result = self._judge(check, [outcome], more, complete=False)
        if check.remember:
            self._remembered[check.remember] = outcome.destination
        return result

    def _send_paced(self, check: Check, pause: float) -> Result:
        outcomes = []
        for _ in range(_MOST_PACED_CONNECTIONS):
            self._bed.wait(pause)
            outcomes.append(self._bed.send(check.probe))
            if not self._expected(check).missing(outcomes):
                break
        return self._judge(check, outcomes, complete=True)

    def _expected(self, check: Check) -> Expectation:
        expectation = check.expectations[self._mode]
        if expectation.same_as is None:
            return expectation
        endpoint = self._remembered.get(expectation.same_as) or "an endpoint not reached before"
        return replace(expectation, endpoints=frozenset([endpoint]))

    def _judge(
        self, check: Check, outcomes: Sequence[Outcome], more: Iterable[str] = (), *, complete: bool
    ) -> Result:
        expectation = self._expected(check)
        return Result(
            step=check.step,
            connection=check.connection,
            faults=(*expectation.faults(outcomes, complete=complete), *more),
            upstream_differs=check.upstream_differs.get(self._mode),
            probe=check.probe,
            outcomes=tuple(outcomes),
        )


def _miscounts(
    rising: frozenset[tuple[str, ...]],
    before: Counter[tuple[str, ...]],
    after: Counter[tuple[str, ...]],
) -> list[str]:
    return [
        "{}/{}:{} {}".format(*series) + f" rose by {rise}, expected {int(series in rising)}"
        for series in sorted({*before, *after, *rising})
        if (rise := after[series] - before[series]) != (series in rising)
    ]


def _is_stateless_check(action: Action) -> bool:
    return isinstance(action, Check) and not action.is_stateful
