"""The `kube-proxy-py` command."""

import gc
import logging
import os
import sys
from typing import NoReturn

from proxy.config.errors import ConfigError
from proxy.config.startup import configure
from proxy.daemon.supervisor import Supervisor

log = logging.getLogger(__name__)

# The cluster's objects are many and hold no cycles. At the default of 700, the collector would
# spend a start-up walking them again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main() -> NoReturn:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    supervisor = Supervisor()
    status = _run(supervisor)
    # The rules stay as they are, so there is nothing to wind down, and no thread to wait for.
    logging.shutdown()
    os._exit(status)


def _run(supervisor: Supervisor) -> int:
    try:
        options = configure(sys.argv[1:])
    except ConfigError as error:
        for fault in error.faults:
            log.error("Invalid configuration", extra={"err": fault})
        return 1
    # Imported late, so that --help and a mistyped flag are answered at once.
    from proxy.daemon.app import run

    supervisor.spawn("sync", lambda: run(options, supervisor))
    return supervisor.wait()
