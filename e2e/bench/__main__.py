"""`python -m e2e.bench`: measure the proxies, and write results.json and a plot."""

import argparse
import compileall
import gc
import sys
from contextlib import closing
from pathlib import Path

import proxy
from e2e import released, sandbox
from e2e.bench import results
from e2e.bench.comparison import FLOOR, compare
from e2e.bench.flows import compare_flows
from e2e.bench.loads import Load, Workload
from e2e.bench.meter import Meter, wait_for_quiet
from e2e.bench.simulator.main import main as time_simulator
from e2e.bench.trial import Limits
from e2e.lab import bulk
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import PROGRAMS
from e2e.vm import lending, machine
from e2e.vm.image import VmError
from proxy.backends import modes_of

_THIS_PROGRAM = (sys.executable, "-m", "e2e.bench")
_LOADS = (
    *("10x5", "1000x5", "10000x5", "mixed-10000x5", "annotated-10000x5"),
    *("5000x50", "50000x5", "100000x5"),
)
_CONTENDERS = (*PROGRAMS, "released", FLOOR)
_NOT_PASSED_TO_GUEST = ("loads", "output")
_API_QUIET_SECONDS = 1
_VM_SECONDS = 6 * 3600


def main() -> None:
    if "--simulator" in sys.argv:
        time_simulator([word for word in sys.argv[1:] if word != "--simulator"])
        return
    options = _parser().parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    if options.flows:
        _run_among_flows(options)
        return
    try:
        _run_every_load(options)
    except VmError as error:
        raise SystemExit(str(error)) from None
    if not lending.is_borrowing():
        _plot(options.output, options.mode)


def _run_every_load(options: argparse.Namespace) -> None:
    needs_vm = options.mode == "ipvs" and not machine.host_kernel_suffices()
    if needs_vm:
        machine.enter_sandbox([*_THIS_PROGRAM, "--help"])
    else:
        sandbox.enter()
        # As in an installed copy, whatever PYTHONDONTWRITEBYTECODE says.
        compileall.compile_dir(Path(proxy.__file__).parent, quiet=1)
        if "released" in _programs(options):
            compileall.compile_dir(released.source(), quiet=1)
    for load in options.loads:
        with closing(lending.open_control_plane()) as control_plane:
            workload = _build(load)
            if not lending.is_borrowing():
                bulk.load(control_plane, workload.documents)
                _await_api_server(control_plane, options.cap)
            (_run_in_vm if needs_vm else _run)(control_plane, workload, options)


def _build(load: Load) -> Workload:
    """Collections would walk it again and again, and later be timed as the proxy's delay."""
    gc.disable()
    workload = Workload(load)
    gc.freeze()
    gc.enable()
    return workload


def _await_api_server(control_plane: ControlPlane, patience: float) -> None:
    """It goes on checking a large load for a while, and that would be timed as a proxy's start."""
    with closing(Meter(control_plane.apiserver.pid)) as meter:
        wait_for_quiet(meter.cpu_seconds, patience, _API_QUIET_SECONDS)


def _run_among_flows(options: argparse.Namespace) -> None:
    sandbox.enter()
    programs = [each for each in _programs(options) if each != FLOOR]
    with closing(ControlPlane()) as control_plane:
        found = compare_flows(control_plane, options.mode, programs, options.flows, options.changes)
    print("\n".join(found.lines()))
    (folder := options.output / "flows").mkdir(exist_ok=True)
    results.save(folder, found)


def _programs(options: argparse.Namespace) -> list[str]:
    usual = [*PROGRAMS, FLOOR] if options.mode == "nftables" else list(PROGRAMS)
    return options.only.split(",") if options.only else usual


def _contenders(text: str) -> str:
    if not set(text.split(",")) <= set(_CONTENDERS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(_CONTENDERS)}")
    return text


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
        help="[mixed-|annotated-]SERVICESxENDPOINTS: 10 to 100000 Services, under 100 endpoints",
    )
    add("--mode", choices=modes_of("linux"), default="nftables", help="the mode of both proxies")
    add(
        "--only",
        type=_contenders,
        help=f"some of {','.join(_CONTENDERS)}, where `released` is our last release",
    )
    add(
        "--extent",
        choices=("full", "brief"),
        default="full",
        help="brief measures only starts, changes and memory",
    )
    add("--starts", type=int, default=5, help="how many times to start each proxy")
    add(
        "--start-budget",
        type=float,
        default=60,
        help="seconds of starting, after which no more are made",
    )
    add("--changes", type=int, default=15, help="how many changes of each kind to time")
    add(
        "--change-budget",
        type=float,
        default=90,
        help="seconds of changing, after which no more are made",
    )
    add("--churn", type=float, default=20, help="seconds of 100 endpoint changes a second")
    add("--flows", type=int, help="instead of the loads, change UDP Services among so many flows")
    add(
        "--simulator",
        action="store_true",
        default=None,
        help="time the simulator instead, without root; it has its own --help",
    )
    add("--cap", type=float, default=400, help="the most seconds to wait for anything")
    add("--output", type=Path, default=Path("build/bench"), help="the folder for the results")
    add("--dump", choices=PROGRAMS, help="save this proxy's rules there too, as `collect` does")
    return parser


def _run(control_plane: ControlPlane, workload: Workload, options: argparse.Namespace) -> None:
    limits = Limits(
        starts=options.starts,
        start_budget_seconds=options.start_budget,
        changes=options.changes,
        change_budget_seconds=options.change_budget,
        churn_seconds=options.churn,
        cap_seconds=options.cap,
        is_brief=options.extent == "brief",
    )
    programs = _programs(options)
    name = f"{options.mode}-{workload.load}-{options.dump}.dump"
    dumps = [(options.dump, options.output / name)] if options.dump in programs else []
    comparison = compare(control_plane, workload, options.mode, programs, limits, dumps)
    print("\n".join(comparison.lines()), flush=True)
    results.save(options.output, comparison)


def _run_in_vm(
    control_plane: ControlPlane, workload: Workload, options: argparse.Namespace
) -> None:
    """The guest runs this program again, and borrows the API server that we have loaded."""
    command = [*_THIS_PROGRAM, str(workload.load), f"--output={options.output.resolve()}"]
    command += [
        f"--{name.replace('_', '-')}={value}"
        for name, value in vars(options).items()
        if value is not None and name not in _NOT_PASSED_TO_GUEST
    ]
    with lending.lend(control_plane) as devices:
        status = machine.run_in_vm(command, options.output, _VM_SECONDS, devices=devices)
    if status:
        raise SystemExit(status)


def _plot(folder: Path, mode: str) -> None:
    from e2e.bench.plot import draw  # matplotlib takes a guest many seconds to import

    draw(results.read(folder), mode, folder / f"{mode}.png")


if __name__ == "__main__":
    main()
