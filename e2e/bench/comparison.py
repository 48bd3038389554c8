"""Gives each proxy its turns on one load, and gathers the samples."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from e2e.bench.latency import measure_latency
from e2e.bench.loads import Workload
from e2e.bench.node import FreshNode
from e2e.bench.results import Comparison, Measure, Samples, describe_machine
from e2e.bench.trial import Limits, Trial
from e2e.lab.control_plane import ControlPlane

_COUNTING = "ours, counting"
_FIRST_PACKET = "first_packet_p50_us"


def compare(
    control_plane: ControlPlane,
    workload: Workload,
    mode: str,
    programs: Iterable[str],
    limits: Limits,
    dumps: Iterable[tuple[str, Path]] = (),
) -> Comparison:
    """`dumps` names programs whose rules are to be saved, and where."""
    with ExitStack() as stack:
        nodes = {each: stack.enter_context(closing(FreshNode(control_plane))) for each in programs}
        measures = {
            program: _take_turns(node, workload, mode, program, limits)
            for program, node in nodes.items()
        }
        # The proxies have ended, and their rules stay.
        programmed = {p: node for p, node in nodes.items() if not measures[p]["start_s"].is_bound}
        if "ours" in programmed and not any(each.is_bound for each in measures["ours"].values()):
            programmed[_COUNTING] = stack.enter_context(closing(FreshNode(control_plane)))
            counting: Samples = defaultdict(list)
            trial = Trial(programmed[_COUNTING], workload, limits, counting)
            measures["ours"] |= trial.run_with_counters(mode) | _summarise(counting)
        latencies = measure_latency(control_plane, workload, programmed)
        if counted := latencies.pop(_COUNTING, None):
            pairs = zip(counted[_FIRST_PACKET], latencies["ours"][_FIRST_PACKET], strict=True)
            latencies["ours"]["counted_over_uncounted"] = [one / other for one, other in pairs]
        for program, samples in latencies.items():
            measures[program] |= _summarise(samples)
        for program, path in dumps:
            path.write_text(nodes[program].dump())
    return Comparison(
        mode=mode,
        load=str(workload.load),
        services=workload.load.services,
        endpoints=workload.endpoint_count,
        machine=describe_machine(),
        measures=measures,
    )


def _take_turns(
    node: FreshNode, workload: Workload, mode: str, program: str, limits: Limits
) -> dict[str, Measure]:
    """The first start, on `node`, goes on to changes and churn. Later ones only start."""
    samples: Samples = defaultdict(list)
    bounds = Trial(node, workload, limits, samples).run(program, mode)
    for _ in range(limits.starts - 1):
        if bounds or sum(samples["start_s"]) > limits.start_budget_seconds:
            break
        with closing(FreshNode(node.lab.control_plane)) as another:
            bounds = Trial(another, workload, limits, samples).run(program, mode, only_start=True)
    if program == "ours" and not bounds:
        with closing(FreshNode(node.lab.control_plane)) as another:
            bounds = Trial(another, workload, limits, samples).run_with_audits(mode)
    return _summarise(samples) | bounds


def _summarise(samples: Samples) -> dict[str, Measure]:
    return {name: Measure.of(values) for name, values in samples.items() if values}
