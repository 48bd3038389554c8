"""Runs the programs of one variant of iptables."""

import errno
import os
import shutil
import subprocess
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from proxy.net import Family

_SYSTEM_PATH = "/usr/sbin:/sbin"
_TIMEOUT_SECONDS = 600
_ERRORS = {
    "Permission denied": errno.EPERM,
    "Operation not permitted": errno.EPERM,
    "holding the xtables lock": errno.EAGAIN,
    "Table does not exist": errno.EOPNOTSUPP,
    "family not supported": errno.EOPNOTSUPP,
    "Protocol not supported": errno.EOPNOTSUPP,
    "is incompatible": errno.EPROTO,
}


class Variant(StrEnum):
    NFT = "nft"
    LEGACY = "legacy"


class Programs(Struct, frozen=True):
    variant: Variant
    # As in iptables-nft-save. Empty on a host whose only variant goes by the plain names.
    infix: str

    def run(self, family: Family, suffix: str, *arguments: str, script: str = "") -> str:
        """Run iptables (`suffix` ""), "-save" or "-restore", and return what it prints."""
        name = f"{'iptables' if family is Family.IPV4 else 'ip6tables'}{self.infix}{suffix}"
        return run_program(name, arguments, script)

    def has_table(self, family: Family, table: str) -> bool:
        """False if reading the table would create it, as it does for the legacy variant."""
        if self.variant is Variant.NFT:
            return True
        prefix = "ip" if family is Family.IPV4 else "ip6"
        try:
            return table in Path(f"/proc/thread-self/net/{prefix}_tables_names").read_text().split()
        except FileNotFoundError:
            return False


def installed_programs() -> list[Programs]:
    """Each variant that this host has, starting with the one that plain `iptables` runs."""
    found = {each: Programs(each, f"-{each}") for each in Variant if _find(f"iptables-{each}")}
    if not _find("iptables"):
        return list(found.values())
    default = (
        Variant.NFT if "nf_tables" in run_program("iptables", ("--version",)) else Variant.LEGACY
    )
    return [found.pop(default, Programs(default, "")), *found.values()]


def _find(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_SYSTEM_PATH)


def run_program(
    name: str, arguments: tuple[str, ...], script: str = "", seconds: float = _TIMEOUT_SECONDS
) -> str:
    if (path := _find(name)) is None:
        raise FileNotFoundError(errno.ENOENT, f"{name} is not installed")
    try:
        result = subprocess.run(
            [path, *arguments],
            input=script.encode(errors="surrogateescape"),
            capture_output=True,
            timeout=seconds,
            env={**os.environ, "LC_ALL": "C"},
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, f"{name} took over {seconds} s") from None
    if result.returncode:
        raise _failure(name, result.stderr.decode(errors="replace"))
    return result.stdout.decode(errors="surrogateescape")


def _failure(name: str, complaint: str) -> OSError:
    lines = [line for line in complaint.splitlines() if not line.startswith(("#", "Try `"))]
    message = " ".join(" ".join(lines[:4]).split()) or "it failed without saying why"
    code = next((code for text, code in _ERRORS.items() if text in message), errno.EINVAL)
    return OSError(code, message if message.startswith(name) else f"{name}: {message}")
