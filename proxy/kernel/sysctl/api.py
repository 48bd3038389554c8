"""Integer kernel parameters, by dotted name."""

from typing import Protocol

# A module parameter rather than a sysctl, but read and written along with them.
CONNTRACK_HASH_SIZE = "module.nf_conntrack.parameters.hashsize"


class Sysctls(Protocol):
    def read(self, name: str) -> int:
        """Raises FileNotFoundError if this kernel has no such parameter."""

    def write(self, name: str, value: int) -> None: ...

    def kernel_release(self) -> tuple[int, int]:
        """The major and minor version."""
