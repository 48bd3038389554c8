"""What the daemon needs of its operating system. Each system offers one `Platform`."""

import sys

from proxy.platform.api import Platform
from proxy.platform.linux import Linux

__all__ = ["Platform", "this_platform"]


def this_platform() -> Platform:
    """Any system gets one, so that --help works there. `require_privileges` refuses the rest."""
    if sys.platform == "win32":
        from proxy.platform.windows import Windows

        return Windows()
    return Linux()
