"""Kernel parameters, through /proc and /sys."""

import os
import re
from pathlib import Path


class LinuxSysctls:
    def read(self, name: str) -> int:
        return int(_path(name).read_text())

    def write(self, name: str, value: int) -> None:
        descriptor = os.open(_path(name), os.O_WRONLY)
        try:
            os.write(descriptor, b"%d" % value)
        finally:
            os.close(descriptor)

    def kernel_release(self) -> tuple[int, int]:
        major, minor = re.findall(r"\d+", os.uname().release)[:2]
        return int(major), int(minor)


def _path(name: str) -> Path:
    return Path("/sys" if name.startswith("module.") else "/proc/sys", *name.split("."))
