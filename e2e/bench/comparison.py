"""Gives each proxy its turns on one load, and gathers the samples."""

from collections import defaultdict
from collections.abc import Iterable

from e2e.bench.loads import Workload
from e2e.bench.results import Comparison, Measure, describe_machine
from e2e.bench.trial import CappedError, Limits, Trial
from e2e.lab.control_plane import ControlPlane


def compare(
    control_plane: ControlPlane,
    workload: Workload,
    mode: str,
    programs: Iterable[str],
    limits: Limits,
) -> Comparison:
    return Comparison(
        mode=mode,
        load=str(workload.load),
        services=workload.load.services,
        endpoints=workload.endpoint_count,
        machine=describe_machine(),
        measures={each: _measure(control_plane, workload, mode, each, limits) for each in programs},
    )


def _measure(
    control_plane: ControlPlane, workload: Workload, mode: str, program: str, limits: Limits
) -> dict[str, Measure]:
    """The first start goes on to the changes and the churn; the others only repeat the start."""
    samples: defaultdict[str, list[float]] = defaultdict(list)
    bounds = {}
    for number in range(limits.starts):
        trial = Trial(control_plane, workload, limits)
        try:
            trial.run(program, mode, only_start=number > 0)
        except CappedError as capped:
            (name,) = capped.args
            cap = limits.cap_seconds * (1000 if name.endswith("_ms") else 1)
            bounds[name] = Measure.of([cap], is_bound=True)
        for name, values in trial.samples.items():
            samples[name] += values
        if bounds or sum(samples["start_s"]) > limits.start_budget_seconds:
            break
    return {name: Measure.of(values) for name, values in samples.items() if values} | bounds
