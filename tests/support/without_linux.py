"""Run as a program: `without_linux.py MODULE ARGUMENTS...` runs a module's `main` as if elsewhere.

What Python lacks on Windows is taken away, and reaching for Linux's kernel ends the process.
"""

import importlib
import os
import select
import signal
import socket
import subprocess  # noqa: F401  On Windows it would do without the modules below.
import sys

_ABSENT_MODULES = ("fcntl", "grp", "pwd", "resource", "termios", "pyroute2")
_ABSENT_NAMES = {
    os: "fork geteuid getuid killpg memfd_create sched_getaffinity set_blocking sysconf uname",
    select: "epoll poll",
    signal: "SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 pthread_kill",
    socket: "AF_NETLINK AF_PACKET MSG_DONTWAIT",
}


def _forbid_linux(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])
    if event == "import" and arguments[0] == "proxy.kernel.netlink":
        print(f"needs Linux: {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(99)


if __name__ == "__main__":
    del sys.path[0]
    # A selector is chosen at import, from what the system has.
    sys.modules.pop("selectors")
    sys.modules.update(dict.fromkeys(_ABSENT_MODULES))
    for module, names in _ABSENT_NAMES.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.platform = "elsewhere"
    sys.addaudithook(_forbid_linux)
    sys.exit(importlib.import_module(sys.argv.pop(1)).main())
