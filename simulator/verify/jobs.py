"""The unit of work of `verify` and `diff`: one Service, on one node of a kind."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from proxy.cluster.objects import Key
from simulator.model.cluster import Cluster
from simulator.running.simulation import Simulation
from simulator.verify.kinds import Kin
from simulator.verify.parallel import results_of

T = TypeVar("T")


# Up to this many Services times nodes, walking everything takes under a second.
_FEWEST_WORTH_INFERRING = 100


class Job(NamedTuple):
    service: Key
    kin: Kin


# Yields the jobs that it is given, and may show how far they have got.
Progress: TypeAlias = Callable[[Sequence[Job]], Iterable[Job]]


def is_small(cluster: Cluster) -> bool:
    return len(cluster.services) * len(cluster.nodes) <= _FEWEST_WORTH_INFERRING


def run_jobs(
    work: Callable[[Job], T],
    jobs: Sequence[Job],
    simulations: Iterable[Simulation],
    progress: Progress,
) -> Iterator[T]:
    """The results in order. Whatever else `work` does may be lost."""
    for simulation in simulations:
        _start_nodes(simulation, jobs)
    results = results_of(lambda number: work(jobs[number]), len(jobs))
    # The results come first, so that workers are forked before a progress bar has a thread.
    return (result for result, _ in zip(results, progress(jobs), strict=True))


def _start_nodes(simulation: Simulation, jobs: Sequence[Job]) -> None:
    """In one sync each, and before any worker is forked. The busiest come first, to be whole."""
    wanted: dict[str, set[Key]] = defaultdict(set)
    for key, kin in jobs:
        wanted[kin.node].add(key)
    for node, keys in sorted(wanted.items(), key=lambda each: -len(each[1])):
        simulation.fleet.tell(node, {key for key in keys if key in simulation.cluster.services})
