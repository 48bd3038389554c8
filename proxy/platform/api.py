"""All that the daemon asks of the system that it runs on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    from proxy.config.options import Options
    from proxy.config.schema import KubeProxyConfiguration
    from proxy.kernel.api import Kernel
    from proxy.net import Family

# Starts a named thread, whose return ends the process.
Spawn: TypeAlias = Callable[[str, Callable[[], object]], None]


class Host(Protocol):
    """What it takes to start programming a node, be it real or simulated."""

    def open_kernel(self, beside: Kernel | None = None) -> Kernel:
        """For one thread. `beside` is another thread's, with whose choices this one must agree."""

    def families(self) -> Sequence[Family]:
        """The IP families that the host has."""


class Lock(Protocol):
    """Keeps a node to one writer. It must not outlive its process."""

    def try_acquire(self) -> bool: ...

    def acquire(self, seconds: float = ...) -> bool:
        """Wait that long for it, or for ever."""

    def keep(self, after_repair: bool) -> bool:
        """Asked after each step of the sync loop. False if another instance has begun to write."""

    def close(self) -> None: ...


class Platform(Host, Protocol):
    """Making one does nothing, and loads little. Its methods raise OSError when refused."""

    # A mode runs only on the platform that it names.
    name: str
    default_mode: str
    # Each ends the process with status 0.
    stop_signals: Sequence[int]
    # Whether `Kernel.conntrack` holds flows that must be cleared when their endpoint goes.
    tracks_flows: bool

    def require_privileges(self) -> None: ...

    def prepare(self, options: Options, spawn: Spawn) -> None:
        """Wait until the host can be programmed."""

    def open_lock(self, kernel: Kernel) -> Lock: ...

    def set_limits(self, kernel: Kernel, config: KubeProxyConfiguration) -> None:
        """Size the host's tables and this process's allowances. --init-only does it too."""
