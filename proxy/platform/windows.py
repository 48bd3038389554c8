"""The daemon on Windows. Any system can import this, since each method loads what it needs."""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from proxy.kernel import win32
from proxy.net import Cidr, Family, is_loopback
from proxy.settings import UNTRIED_ON_WINDOWS, WINDOWS_MODE

if TYPE_CHECKING:
    from proxy.config.options import Options
    from proxy.config.schema import KubeProxyConfiguration
    from proxy.kernel.api import Kernel
    from proxy.kernel.hns.api import Hns
    from proxy.platform.api import Lock, Spawn

log = logging.getLogger(__name__)

_LINK_LOCAL = Cidr.parse("fe80::/10")
_POLL_SECONDS = 1


class Windows:
    name = "windows"
    default_mode = WINDOWS_MODE
    # SIGBREAK also stands for CTRL_SHUTDOWN_EVENT, by which a container is stopped.
    stop_signals: Sequence[int] = [
        getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)
    ]
    tracks_flows = False

    def open_kernel(self, beside: Kernel | None = None) -> Kernel:
        from proxy.kernel.windows import WindowsKernel

        return WindowsKernel()

    def families(self) -> list[Family]:
        held = (each.address for each in self.open_kernel().links.addresses())
        has_ipv6 = any(len(a) == 16 and not is_loopback(a) and a not in _LINK_LOCAL for a in held)
        return list(Family) if has_ipv6 else [Family.IPV4]

    def require_privileges(self) -> None:
        if not win32.library("shell32.dll").IsUserAnAdmin():
            raise PermissionError(
                "HNS answers only administrators: run elevated, or in a HostProcess container as"
                " NT AUTHORITY\\system"
            )

    def prepare(self, options: Options, spawn: Spawn) -> None:
        if options.config.windows_run_as_service:
            from proxy.platform.windows_service import serve_control_manager

            spawn("service", serve_control_manager)
        log.warning(UNTRIED_ON_WINDOWS)
        wait_for_network(self.open_kernel().hns, options.settings.winkernel.network_name)

    def open_lock(self, kernel: Kernel) -> Lock:
        from proxy.platform.windows_lock import WindowsLock

        return WindowsLock()

    def set_limits(self, kernel: Kernel, config: KubeProxyConfiguration) -> None:
        """Windows has none that a proxy would raise."""


def wait_for_network(hns: Hns, name: str, sleep: Callable[[float], None] = time.sleep) -> None:
    """The network plugin may start after the proxy, and so may HNS."""
    told = ""
    while True:
        try:
            if hns.network(name):
                return
            reason = "HNS has no such network yet"
        except OSError as error:
            reason = str(error)
        if reason != told:
            log.warning("Waiting for the HNS network", extra={"network": name, "err": reason})
        told = reason
        sleep(_POLL_SECONDS)
