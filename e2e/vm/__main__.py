"""python -m e2e.vm: the tests, or any command, on a kernel that has IPVS, dummy and SCTP."""

import argparse
import re
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from e2e.lab.control_plane import ControlPlane
from e2e.vm.image import VmError
from e2e.vm.lending import lend
from e2e.vm.machine import cache_bytecode, enter_sandbox, host_kernel_suffices, rehearse, run_in_vm

_PYTEST = [sys.executable, "-m", "e2e", "-m", "full_kernel and not slow"]
_WHEN_EMULATED = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--timeout=3000"]


def main() -> int:
    parser = _parser()
    options, pytest_arguments = parser.parse_known_args()
    if options.run is not None and (pytest_arguments or not options.run):
        parser.error("--run takes a command, and leaves no room for pytest's arguments")
    if not options.always and host_kernel_suffices():
        return subprocess.run(options.run or [*_PYTEST, *pytest_arguments]).returncode
    in_vm = partial(
        run_in_vm,
        results=options.results,
        seconds=options.seconds,
        memory_mb=options.memory,
        cores=options.cores,
    )
    try:
        if options.run:
            cache_bytecode()
            return in_vm(options.run)
        enter_sandbox()
        tests = _narrowed([*_PYTEST, *_WHEN_EMULATED, *pytest_arguments])
        with closing(ControlPlane()) as control_plane, lend(control_plane) as devices:
            return in_vm(tests, devices=devices)
    except VmError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 125


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m e2e.vm",
        description="Run the full_kernel tests, in a VM unless this host's kernel will do. "
        "Other arguments go to pytest.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--always", action="store_true", help="use the VM even if this host's kernel will do")
    add("--results", type=Path, metavar="FOLDER", help="a folder that the guest can write to")
    add("--seconds", type=float, default=3600, help="stop the VM after this long (default: 3600)")
    add("--memory", type=int, default=4096, metavar="MB", help="the VM's memory (default: 4096)")
    add("--cores", type=int, default=0, metavar="N", help="(default: the host's, up to 8)")
    add("--run", nargs=argparse.REMAINDER, help="run the rest of the line instead of pytest")
    return parser


def _narrowed(pytest: list[str]) -> list[str]:
    """Collect here, so that the guest imports only the files that have a test to run."""
    collected = rehearse([*pytest, "--collect-only", "--verbosity=-2"])
    files = re.findall(r"^(\S+\.py): \d+$", collected.stdout, re.MULTILINE)
    return pytest if collected.returncode else [*pytest, "-o", f"testpaths={' '.join(files)}"]


if __name__ == "__main__":
    sys.exit(main())
