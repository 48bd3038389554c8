"""Removes what proxy modes, ours or upstream's, have left on the node."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from proxy.backends import load_mode, modes_of
from proxy.conntrack.reconciler import FlowReconciler
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.plan.model import Place
from proxy.settings import Settings

log = logging.getLogger(__name__)


def start_sweep(attempt: Callable[[], bool], retry_seconds: float) -> threading.Thread:
    """Repeats a clean-up until it succeeds. Rules that it misses would go on steering packets.

    No sync waits for it: iptables-nft starts over whenever any program commits to any table.
    """

    def repeat() -> None:
        while not attempt():
            time.sleep(retry_seconds)
        log.info("Finished cleaning up after other modes")

    thread = threading.Thread(target=repeat, name="clean-up", daemon=True)
    thread.start()
    return thread


def succeed_others(
    platform: str,
    kernel: Kernel,
    families: Collection[Family],
    settings: Settings,
    flows: Mapping[Family, FlowReconciler],
) -> bool:
    """Clean up after the other modes, and have the flows that only they served cleared."""
    served: dict[Family, set[Place]] = {family: set() for family in flows}
    for name in modes_of(platform):
        for family, places in served.items():
            with suppress(OSError):  # The clean-up meets the same error, and judges it.
                places.update(load_mode(name).udp_frontends(kernel, family, settings.mode))
    succeeded = clean_up(platform, kernel, families, settings, settings.mode)
    for family, places in served.items():
        flows[family].inherit(places)
    return succeeded


def clean_up(
    platform: str,
    kernel: Kernel,
    families: Collection[Family],
    settings: Settings,
    heir: str | None,
) -> bool:
    """Clear all but what `heir` uses, carrying on past failures. True if there were none."""
    succeeded = True
    for name in modes_of(platform):
        for family in families:
            fields = {"mode": name, "ipFamily": family}
            try:
                for warning in load_mode(name).clean_up(kernel, family, settings, heir):
                    log.warning(warning, extra=fields)
            except OSError as error:
                log.error("Failed to clean up", extra={**fields, "err": error})
                succeeded = False
    return succeeded
