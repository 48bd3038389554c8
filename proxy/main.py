"""The `kube-proxy-py` command."""

import gc
import logging
import os
import sys
from typing import NoReturn

from proxy.config.errors import ConfigError
from proxy.config.startup import configure
from proxy.daemon.supervisor import Supervisor
from proxy.logs import flush_logs
from proxy.platform import Platform, this_platform

log = logging.getLogger(__name__)

# The cluster's objects are many and hold no cycles. At the default of 700, the collector would
# spend a start-up walking them again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
# While a sync computes, the thread that answers health checks waits this long for the interpreter
# after each of its system calls, at worst. Python's default is 5 ms, and a reply takes several.
_SWITCH_SECONDS = 0.001
_LAST_WORDS_SECONDS = 2


def main(platform: Platform | None = None) -> NoReturn:
    platform = platform or this_platform()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    supervisor = Supervisor(platform.stop_signals)
    # This thread does no I/O, so it is always free to end the process.
    supervisor.spawn("sync", lambda: _run(supervisor, platform))
    status = supervisor.wait()
    # The rules stay as they are, so there is nothing to wind down, and no thread to wait for.
    flush_logs(_LAST_WORDS_SECONDS)
    os._exit(status)


def _run(supervisor: Supervisor, platform: Platform) -> None:
    try:
        options = configure(sys.argv[1:], platform.default_mode)
    except ConfigError as error:
        for fault in error.faults:
            log.error("Invalid configuration", extra={"err": fault})
        supervisor.fail()
        return
    if options:
        # Imported late, so that --help and a mistyped flag are answered at once.
        from proxy.daemon.app import run

        run(options, supervisor, platform)
