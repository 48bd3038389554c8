"""`python -m e2e.bench --simulator`: time each load's command, and write simulator.json."""

import argparse
import compileall
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

import fakes
import proxy
import simulator
from e2e.bench.results import describe_machine
from e2e.bench.simulator import files
from e2e.bench.simulator.clusters import FORMS
from e2e.bench.simulator.usage import Usage, usage_of


class Load(NamedTuple):
    # A word that ends in .json or .yaml names a generated file.
    command: str
    status: int = 0


LOADS = {
    "verify-large": Load("verify -f slices-10000x5-on-1000.json"),
    "verify-500-nodes": Load("verify -f slices-2000x5-on-500.json"),
    "verify-3-nodes": Load("verify -f slices-2000x5-on-3.json"),
    "verify-iptables": Load("verify -f slices-2000x5-on-500.json --proxy-mode iptables"),
    "verify-ipvs": Load("verify -f slices-2000x5-on-500.json --proxy-mode ipvs"),
    "check-large": Load("check -f slices-10000x5-on-1000.json"),
    "check-deployments": Load("check -f deployments-10000x5-on-1000.json"),
    "diff-large": Load(
        "diff -f slices-10000x5-on-1000.json --then -f changed-10000x5-on-1000.json", status=1
    ),
    "trace-daemonset": Load(
        "trace -f daemonset-1000x5-on-300.json --from node/node-1 --to svc/default/agent:80"
    ),
    "export-json": Load("check -f export-10000x3-on-1000.json"),
    "export-yaml": Load("check -f export-10000x3-on-1000.yaml"),
}


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    if unknown := [name for name in options.loads if name not in LOADS]:
        parser.error(f"no load is named {unknown[0]}")
    if options.write:
        try:
            files.write(options.write)
        except ValueError:
            parser.error(f"{options.write.name} is not FORM-SERVICESxENDPOINTS-on-NODES.json|yaml")
        return
    for package in (proxy, fakes, simulator):
        # As in an installed copy, whatever PYTHONDONTWRITEBYTECODE says.
        compileall.compile_dir(package.__path__[0], quiet=1)
    print(f"{describe_machine()}\n{'':20}{'CPU s':>9}{'wall s':>9}{'MB':>9}", flush=True)
    failed = [name for name in options.loads or LOADS if not _measure(name, options)]
    if failed:
        raise SystemExit(f"did not end as expected: {', '.join(failed)}")


def _parser() -> argparse.ArgumentParser:
    loads = "".join(f"  {name:20}{load.command}\n" for name, load in LOADS.items())
    forms = "".join(f"  {name:20}{meaning}\n" for name, meaning in FORMS.items())
    parser = argparse.ArgumentParser(
        "nox -s bench -- --simulator",
        epilog=f"loads:\n{loads}\nforms of a file:\n{forms}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("loads", nargs="*", metavar="LOAD", help="by default, all of them")
    add(
        "--write",
        type=Path,
        metavar="FILE",
        help="only write a cluster, to a file named FORM-SERVICESxENDPOINTS-on-NODES.json or .yaml",
    )
    add("--also", type=shlex.split, default=[], metavar="OPTIONS", help="add these to each command")
    add("--cap", type=float, default=900, help="the most seconds to wait for a command")
    add("--output", type=Path, default=Path("build/bench"), help="for the inputs and the results")
    return parser


def _measure(name: str, options: argparse.Namespace) -> bool:
    """Whether the command ended as it should."""
    folder = options.output / "simulator"
    words = [
        str(files.cached(folder, word)) if word.endswith((".json", ".yaml")) else word
        for word in LOADS[name].command.split()
    ]
    command = [sys.executable, "-m", "simulator.cli", *words, "--quiet", *options.also]
    with (folder / f"{name}.txt").open("wb") as output:
        usage = usage_of(command, output, options.cap)
    figures = f"{usage.cpu_seconds:9}{usage.wall_seconds:9}{usage.megabytes:9}"
    ending = "stopped at the cap" if usage.status is None else f"exit status {usage.status}"
    is_as_expected = usage.status == LOADS[name].status
    print(f"{name:20}{figures}{'' if is_as_expected else f'  {ending}'}", flush=True)
    _save(options.output / "simulator.json", shlex.join([name, *options.also]), usage)
    return is_as_expected


def _save(path: Path, name: str, usage: Usage) -> None:
    """In place of an earlier run of the same load."""
    results = msgspec.json.decode(path.read_bytes()) if path.exists() else {}
    results[name] = msgspec.structs.asdict(usage) | {"machine": describe_machine()}
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
