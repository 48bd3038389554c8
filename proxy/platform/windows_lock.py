"""One writer for each Windows node. Two would repair each other's load balancers for ever.

The lock is a file that is open without sharing, which ends with its process. It lies in SYSTEM's
own profile, since any user could take a named mutex first and keep the proxy waiting.
"""

import ctypes
import math
import os
import time
from pathlib import Path

from proxy.kernel import win32

_FOLDER = "System32/config/systemprofile/AppData/Local/kube-proxy-py"
_GENERIC_WRITE, _NO_SHARING, _OPEN_ALWAYS = 0x40000000, 0, 4
_SHARING_VIOLATION = 32
_POLL_SECONDS = 0.05


class WindowsLock:
    def __init__(self) -> None:
        folder = Path(os.environ["SYSTEMROOT"], _FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = str(folder / "lock")
        self._system = win32.library("kernel32.dll")
        self._system.CreateFileW.restype = ctypes.c_ssize_t
        self._handle = -1

    def try_acquire(self) -> bool:
        if self._handle == -1:
            arguments = self._path, _GENERIC_WRITE, _NO_SHARING, None, _OPEN_ALWAYS, 0, None
            self._handle = self._system.CreateFileW(*arguments)
            if self._handle == -1 and (code := win32.last_error()) != _SHARING_VIOLATION:
                raise OSError(f"can't open {self._path}: Windows error {code}")
        return self._handle != -1

    def acquire(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not self.try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def keep(self, after_repair: bool) -> bool:
        return True

    def close(self) -> None:
        if self._handle != -1:
            self._system.CloseHandle(ctypes.c_void_p(self._handle))
            self._handle = -1
