"""Runs a program in namespaces of its own: it has no uplink, and leaves nothing behind."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from e2e import binaries

_OUTER_NETWORK = "LAB_OUTER_NETWORK"
_UNSHARE = (
    *("setpriv", "--pdeathsig", "KILL"),  # so that the sandbox ends even if we are killed
    *("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
)
_TOOLS = ("setpriv", "unshare", "mount", "ip", "nft", "openssl")

# In memory, and seen by this sandbox alone.
SCRATCH = Path("/run/lab")


def enter() -> None:
    """Call this first in a program. It starts the program again, and returns only in there."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not _is_inside():
        sys.exit(_run_again())
    if os.getpid() == 1:
        _furnish()


def require() -> None:
    if not _is_inside():
        raise RuntimeError("the lab runs only in its sandbox: start it with `python -m e2e`")


def _network_namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def _is_inside() -> bool:
    outer = os.environ.get(_OUTER_NETWORK)
    return bool(outer) and outer != _network_namespace()


def _run_again() -> int:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise SystemExit("The lab needs root on Linux, to make network namespaces.")
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        raise SystemExit(f"The lab needs these programs on PATH: {', '.join(missing)}.")
    environment = {name: value for name, value in os.environ.items() if not _is_web_proxy(name)}
    environment |= {"PATH": binaries.search_path(), _OUTER_NETWORK: _network_namespace()}
    with subprocess.Popen([*_UNSHARE, sys.executable, *sys.orig_argv[1:]], env=environment) as box:
        try:
            return box.wait()
        except KeyboardInterrupt:
            # A terminal interrupts the program inside too: let it report, but not for long.
            try:
                return box.wait(5)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                box.kill()
                return 130


def _is_web_proxy(variable: str) -> bool:
    return variable.lower() in ("http_proxy", "https_proxy", "all_proxy")


def _furnish() -> None:
    # A private /run also gives each sandbox its own xtables lock.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    SCRATCH.mkdir()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
