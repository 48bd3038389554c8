"""Removes what proxy modes, ours or upstream's, have left on the node."""

import logging
from collections.abc import Collection

from proxy.backends import load_mode, mode_names
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.settings import Settings

log = logging.getLogger(__name__)


def clean_up(
    kernel: Kernel, families: Collection[Family], settings: Settings, heir: str | None
) -> bool:
    """Clear every mode but `heir`, carrying on past failures. True if there were none."""
    succeeded = True
    for name in mode_names():
        if name == heir:
            continue
        for family in families:
            fields = {"mode": name, "ipFamily": family}
            try:
                for warning in load_mode(name).clean_up(kernel, family, settings, heir):
                    log.warning(warning, extra=fields)
            except OSError as error:
                log.error("Failed to clean up", extra={**fields, "err": error})
                succeeded = False
    return succeeded
