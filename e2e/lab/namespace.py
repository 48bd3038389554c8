"""A network namespace, used from this process by moving one thread into it."""

import ctypes
import os
import socket
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from e2e.lab.waiting import scaled

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace:
    """It lasts until it is closed and its last socket and process have gone."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self._descriptor = descriptor

    @classmethod
    def create(cls, name: str) -> "Namespace":
        with _coming_back():
            _check(_libc.unshare(_CLONE_NEWNET))
            return cls.current(name)

    @classmethod
    def current(cls, name: str) -> "Namespace":
        return cls(name, _open_current())

    @property
    def path(self) -> str:
        """What `ip ... netns` and `nsenter --net=` take."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and programs that this thread makes meanwhile stay in the namespace."""
        with _coming_back():
            _check(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def run(
        self, *command: str | Path, stdin: str = "", check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        with self.entered():
            done = subprocess.run(
                command, input=stdin, capture_output=True, text=True, timeout=scaled(timeout)
            )
        if check and done.returncode:
            words = " ".join(map(str, command))
            raise RuntimeError(f"`{words}` failed in {self.name}: {done.stderr}{stdin[:2000]}")
        return done

    def ip(self, commands: Iterable[str], *options: str) -> None:
        """Run many `ip` commands in one process."""
        if batch := "".join(f"{command}\n" for command in commands):
            self.run("ip", *options, "-batch", "-", stdin=batch)

    def set_sysctls(self, values: Mapping[str, object]) -> None:
        """Names are paths under /proc/sys/net."""
        with self.entered():
            for name, value in values.items():
                Path("/proc/sys/net", name).write_text(f"{value}\n")

    def close(self) -> None:
        os.close(self._descriptor)


def _open_current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _coming_back() -> Iterator[None]:
    home = _open_current()
    try:
        yield
    finally:
        _check(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
