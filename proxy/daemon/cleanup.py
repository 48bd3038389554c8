"""Removes what proxy modes, ours or upstream's, have left on the node."""

import logging
import math
import time
from collections.abc import Callable, Collection

from proxy.backends import load_mode, modes_of
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.settings import Settings

log = logging.getLogger(__name__)


class Sweep:
    """Repeats a clean-up until it succeeds. Rules that it misses would go on steering packets."""

    def __init__(
        self,
        attempt: Callable[[], bool],
        retry_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._attempt = attempt
        self._retry_seconds = retry_seconds
        self._clock = clock
        self._due_at = -math.inf

    def run_if_due(self) -> None:
        if self._clock() >= self._due_at:
            self._due_at = math.inf if self._attempt() else self._clock() + self._retry_seconds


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
