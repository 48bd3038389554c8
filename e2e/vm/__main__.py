"""python -m e2e.vm: the tests, or any command, on a kernel that has IPVS, dummy and SCTP."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from e2e.vm.image import VmError
from e2e.vm.machine import guest_environment, run_in_vm

_PACKAGES = ("proxy", "fakes", "simulator", "e2e")
_PYTEST = [sys.executable, "-m", "e2e", "-m", "full_kernel and not slow"]
_EMULATED_TEST_SECONDS = 3000
_PROBE = 'ip link add probe type dummy && ipvsadm --list --numeric && "$0" -c "$1"'
_OPEN_SCTP = "from socket import *; socket(AF_INET, SOCK_STREAM, IPPROTO_SCTP)"


def main() -> int:
    parser = _parser()
    options, pytest_arguments = parser.parse_known_args()
    if options.run is not None and (pytest_arguments or not options.run):
        parser.error("--run takes a command, and leaves no room for pytest's arguments")
    if not options.always and _host_kernel_suffices():
        return subprocess.run(options.run or [*_PYTEST, *pytest_arguments]).returncode
    tests = [
        *_PYTEST,
        "-p",
        "no:cacheprovider",
        f"--timeout={_EMULATED_TEST_SECONDS}",
        *pytest_arguments,
    ]
    _cache_bytecode(None if options.run else tests)
    try:
        return run_in_vm(options.run or tests, options.results, options.seconds, options.memory)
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
    add("--run", nargs=argparse.REMAINDER, help="run the rest of the line instead of pytest")
    return parser


def _host_kernel_suffices() -> bool:
    if os.geteuid() != 0:
        return False
    probe = ["unshare", "--net", "sh", "-c", _PROBE, sys.executable, _OPEN_SCTP]
    return subprocess.run(probe, capture_output=True).returncode == 0


def _cache_bytecode(tests: list[str] | None) -> None:
    """Compile here, where it is ten times quicker. Errors are the guest's to report."""
    commands = [
        [sys.executable, "-m", "compileall", *_PACKAGES],
        [sys.executable, "-c", "import proxy.main"],
    ]
    for command in [*commands, [*tests, "--collect-only"]] if tests else commands:
        subprocess.run(command, env=guest_environment(), capture_output=True)


if __name__ == "__main__":
    sys.exit(main())
