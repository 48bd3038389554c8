"""`python -m e2e.bench`: measure both proxies, and write results.json and a plot."""

import argparse
import compileall
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import proxy
from e2e import sandbox
from e2e.bench.loads import Load, Workload
from e2e.bench.results import Comparison, Measure, describe_machine, save
from e2e.bench.trial import CappedError, Limits, Trial
from e2e.lab import bulk
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import PROGRAMS
from proxy.backends import mode_names

_LOADS = ("10x5", "1000x5", "10000x5", "mixed-10000x5", "5000x50", "50000x5")


def main() -> None:
    options = _parser().parse_args()
    sandbox.enter()
    # As in an installed copy, whatever PYTHONDONTWRITEBYTECODE says.
    compileall.compile_dir(Path(proxy.__file__).parent, quiet=1)
    options.output.mkdir(parents=True, exist_ok=True)
    for load in options.loads:
        with closing(ControlPlane()) as control_plane:
            comparison = _compare(control_plane, load, options)
        print("\n".join(comparison.lines()), flush=True)
        comparisons = save(options.output / "results.json", comparison)
    from e2e.bench.plot import draw

    draw(comparisons, options.mode, options.output / f"{options.mode}.png")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nox -s bench --", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "loads",
        nargs="*",
        type=Load.parse,
        default=list(map(Load.parse, _LOADS)),
        metavar="LOAD",
        help="[mixed-]SERVICESxENDPOINTS, with 10 to 60000 Services and under 100 endpoints",
    )
    add("--mode", choices=mode_names(), default="nftables", help="the mode of both proxies")
    add("--only", choices=PROGRAMS, help="leave out the other proxy")
    add("--starts", type=int, default=5, help="how many times to start each proxy")
    add(
        "--start-budget",
        type=float,
        default=60,
        help="seconds of starting, after which no more are made",
    )
    add("--changes", type=int, default=5, help="how many changes of each kind to time")
    add("--churn", type=float, default=20, help="seconds of 100 endpoint changes a second")
    add("--cap", type=float, default=400, help="the most seconds to wait for anything")
    add("--output", type=Path, default=Path("build/bench"), help="the folder for the results")
    return parser


def _compare(control_plane: ControlPlane, load: Load, options: argparse.Namespace) -> Comparison:
    workload = Workload(load)
    bulk.load(control_plane, workload.documents())
    programs = [options.only] if options.only else PROGRAMS
    return Comparison(
        mode=options.mode,
        load=str(load),
        services=load.services,
        endpoints=workload.endpoint_count,
        machine=describe_machine(),
        measures={each: _measure(control_plane, workload, each, options) for each in programs},
    )


def _measure(
    control_plane: ControlPlane, workload: Workload, program: str, options: argparse.Namespace
) -> dict[str, Measure]:
    """The first start goes on to the changes and the churn; the others only repeat the start."""
    samples: defaultdict[str, list[float]] = defaultdict(list)
    bounds = {}
    for number in range(options.starts):
        trial = Trial(control_plane, workload, Limits(options.cap, options.changes, options.churn))
        try:
            trial.run(program, options.mode, only_start=number > 0)
        except CappedError as capped:
            (name,) = capped.args
            bounds[name] = Measure.of([options.cap * (1000 if name.endswith("_ms") else 1)], True)
        for name, values in trial.samples.items():
            samples[name] += values
        if bounds or sum(samples["start_s"]) > options.start_budget:
            break
    return {name: Measure.of(values) for name, values in samples.items() if values} | bounds


if __name__ == "__main__":
    main()
