"""python -m e2e.vm: the tests, or any command, on a kernel that has IPVS, dummy and SCTP."""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from e2e import sandbox
from e2e.vm.image import VmError, prepare_image
from e2e.vm.lending import lend_control_plane
from e2e.vm.machine import guest_environment, run_in_vm

_PACKAGES = ("proxy", "fakes", "simulator", "e2e")
_PYTEST = [sys.executable, "-m", "e2e", "-m", "full_kernel and not slow"]
_WHEN_EMULATED = ["-p", "no:cacheprovider", "--timeout=3000"]
_DAEMON_IMPORTS = "import proxy.main, proxy.daemon.app, pyroute2"
_PROBE = 'ip link add probe type dummy && ipvsadm --list --numeric && "$0" -c "$1"'
_OPEN_SCTP = "from socket import *; socket(AF_INET, SOCK_STREAM, IPPROTO_SCTP)"


def main() -> int:
    parser = _parser()
    options, pytest_arguments = parser.parse_known_args()
    if options.run is not None and (pytest_arguments or not options.run):
        parser.error("--run takes a command, and leaves no room for pytest's arguments")
    if not options.always and _host_kernel_suffices():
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
            _cache_bytecode()
            return in_vm(options.run)
        prepare_image()  # It may need the network, which the sandbox lacks.
        sandbox.enter()
        tests = [*_PYTEST, *_WHEN_EMULATED, *pytest_arguments]
        _cache_bytecode([*tests, "--collect-only"])
        with lend_control_plane() as cable:
            return in_vm(tests, devices=cable)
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


def _host_kernel_suffices() -> bool:
    if os.geteuid() != 0:
        return False
    probe = ["unshare", "--net", "sh", "-c", _PROBE, sys.executable, _OPEN_SCTP]
    return subprocess.run(probe, capture_output=True).returncode == 0


def _cache_bytecode(*rehearsals: list[str]) -> None:
    """Compile here, where it is ten times quicker. Errors are the guest's to report."""
    compile_ours = [sys.executable, "-m", "compileall", *_PACKAGES]
    for command in (compile_ours, [sys.executable, "-c", _DAEMON_IMPORTS], *rehearsals):
        subprocess.run(command, env=guest_environment(), capture_output=True)


if __name__ == "__main__":
    sys.exit(main())
