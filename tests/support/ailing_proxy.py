"""Run as a program: the real daemon, with the ailment that its first argument names."""

import os
import signal
import sys
import threading

from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon.app import Daemon
from proxy.daemon.family_sync import FamilySync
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


def dies_after_one_write():
    def serve(daemon, serve=Daemon.serve):
        # Only now, since a mode's check for support may write too.
        for part, names in _WRITES.items():
            for name in names:
                setattr(part, name, _fatal(getattr(part, name)))
        serve(daemon)

    Daemon.serve = serve


def loses_a_thread():
    FlowReconciler.run_pass = lambda *_: 1 / 0


def hangs_on_a_change():
    def sync(family, changed, sync=FamilySync.sync):
        if family.has_synced and changed:
            threading.Event().wait()
        return sync(family, changed)

    FamilySync.sync = sync


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
