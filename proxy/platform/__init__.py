"""What the daemon needs of its operating system. Each system offers one `Platform`."""

from proxy.platform.api import Platform
from proxy.platform.linux import Linux

__all__ = ["Platform", "this_platform"]


def this_platform() -> Platform:
    """Any system gets one, so that --help works there. `require_privileges` refuses the rest."""
    return Linux()
