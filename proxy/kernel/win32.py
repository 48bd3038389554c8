"""Loads Windows' own libraries."""

import ctypes
import sys
from typing import Any

_ONLY_FROM_SYSTEM32 = 0x800


def library(name: str) -> Any:
    """Never from the working directory or PATH, since the proxy runs as SYSTEM."""
    if sys.platform != "win32":
        raise OSError(f"{name} exists only on Windows")
    try:
        return ctypes.WinDLL(name, use_last_error=True, winmode=_ONLY_FROM_SYSTEM32)
    except OSError as error:
        raise OSError(f"this Windows has no {name}: install the Containers feature") from error


def last_error() -> int:
    """Of this thread's latest call into one of those libraries."""
    if sys.platform == "win32":
        return ctypes.get_last_error()
    return 0
