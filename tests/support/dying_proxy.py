"""Run as a program: the daemon, killed as soon as it has made one write to the kernel."""

import os
import signal

from proxy.daemon.app import Daemon
from proxy.kernel.ipset.linux import LinuxIpsets
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.ipvs.linux import LinuxIpvs
from proxy.kernel.links.linux import LinuxLinks
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.main import main

# Each takes its changes last.
_WRITES = {
    LinuxNftables: ["commit"],
    LinuxIptables: ["commit"],
    LinuxIpvs: ["apply"],
    LinuxIpsets: ["add", "remove"],
    LinuxLinks: ["bind", "unbind"],
}


def _fatal(write):
    def write_and_die(*arguments):
        result = write(*arguments)
        if arguments[-1]:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return write_and_die


def _serve(daemon, serve=Daemon.serve):
    # Only now, since a mode's check for support may write too.
    for part, names in _WRITES.items():
        for name in names:
            setattr(part, name, _fatal(getattr(part, name)))
    serve(daemon)


if __name__ == "__main__":
    Daemon.serve = _serve
    main()
