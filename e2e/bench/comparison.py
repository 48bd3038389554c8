"""Gives each proxy its turns on one load, and gathers the samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

from e2e.bench.kernel_memory import remove_rules
from e2e.bench.latency import measure_latency
from e2e.bench.loads import Workload
from e2e.bench.node import FreshNode
from e2e.bench.results import Comparison, Measure, Samples, describe_machine
from e2e.bench.trial import Limits, Trial
from e2e.lab.control_plane import ControlPlane

FLOOR = "floor"
_COUNTING = "ours, counting"
_FIRST_PACKET = "first_packet_p50_us"
_CLEANUP_SECONDS = 600


def compare(
    control_plane: ControlPlane,
    workload: Workload,
    mode: str,
    programs: Iterable[str],
    limits: Limits,
    dumps: Iterable[tuple[str, Path]] = (),
) -> Comparison:
    """`dumps` names programs whose rules are to be saved, and where."""
    turns = _Turns(control_plane, workload, mode, limits, programs)
    with ExitStack() as stack:
        nodes = {each: stack.enter_context(turns.fresh_node()) for each in turns.samples}
        for program, node in nodes.items():
            turns.take_first(program, node)
        nodes.pop(FLOOR, None)
        # In turn, since the machine's pace wanders.
        for program in list(nodes) * (limits.starts - 1):
            turns.start_again(program)
        # The proxies have ended, and their rules stay.
        programmed = {p: node for p, node in nodes.items() if "start_s" not in turns.bounds[p]}
        if not limits.is_brief:
            turns.measure_the_rest(programmed)
        for program, path in dumps:
            path.write_text(nodes[program].dump())
        for program, node in programmed.items():
            turns.weigh_rules(program, node)
    return Comparison(
        mode=mode,
        load=str(workload.load),
        services=workload.load.services,
        endpoints=workload.endpoint_count,
        machine=describe_machine(),
        measures={p: _summarise(each) | turns.bounds[p] for p, each in turns.samples.items()},
    )


class _Turns:
    def __init__(
        self,
        control_plane: ControlPlane,
        workload: Workload,
        mode: str,
        limits: Limits,
        programs: Iterable[str],
    ) -> None:
        self._control_plane = control_plane
        self._workload = workload
        self._mode = mode
        self._limits = limits
        self.samples: dict[str, Samples] = {each: defaultdict(list) for each in programs}
        # A program that has reached the cap gets no more turns.
        self.bounds: dict[str, dict[str, Measure]] = {each: {} for each in self.samples}

    def fresh_node(self) -> AbstractContextManager[FreshNode]:
        return closing(FreshNode(self._control_plane))

    def take_first(self, program: str, node: FreshNode) -> None:
        """The first start goes on to changes and churn."""
        trial = self._trial(program, node)
        bounds = trial.run_floor() if program == FLOOR else trial.run(program, self._mode)
        self.bounds[program] = bounds

    def start_again(self, program: str) -> None:
        spent = sum(self.samples[program]["start_s"])
        if self.bounds[program] or spent > self._limits.start_budget_seconds:
            return
        with self.fresh_node() as node:
            self.bounds[program] = self._trial(program, node).run(
                program, self._mode, only_start=True
            )
            if not self.bounds[program]:
                self.weigh_rules(program, node)

    def weigh_rules(self, program: str, node: FreshNode) -> None:
        megabytes = remove_rules(node, _CLEANUP_SECONDS)
        self.samples[program]["kernel_memory_mb"].append(megabytes)

    def measure_the_rest(self, programmed: Mapping[str, FreshNode]) -> None:
        """Our proxy in audits and with counters, and everybody's first packets."""
        if "ours" in programmed and not self.bounds["ours"]:
            with self.fresh_node() as node:
                self.bounds["ours"] = self._trial("ours", node).run_with_audits(self._mode)
        if "ours" in programmed and not self.bounds["ours"]:
            with self.fresh_node() as node:
                self.bounds["ours"] = self._trial("ours", node).run_with_counters(self._mode)
                self._measure_latency({**programmed, _COUNTING: node})
        else:
            self._measure_latency(programmed)

    def _measure_latency(self, nodes: Mapping[str, FreshNode]) -> None:
        latencies = measure_latency(self._control_plane, self._workload, nodes)
        if counted := latencies.pop(_COUNTING, None):
            pairs = zip(counted[_FIRST_PACKET], latencies["ours"][_FIRST_PACKET], strict=True)
            latencies["ours"]["counted_over_uncounted"] = [one / other for one, other in pairs]
        for program, samples in latencies.items():
            self.samples[program].update(samples)

    def _trial(self, program: str, node: FreshNode) -> Trial:
        return Trial(node, self._workload, self._limits, self.samples[program])


def _summarise(samples: Samples) -> dict[str, Measure]:
    return {name: Measure.of(values) for name, values in samples.items() if values}
