"""One writer for each node. Two would repair each other's rules for ever.

The lock has two parts. Both belong to the network namespace, as the rules do, and die with their
process. The *claim* is an NFLOG group, which only NET_ADMIN can bind. The *name* is an abstract
socket, which is all that the first release knows of. Anyone can bind that, so its holder counts
only while it proves to be looking after the rules.
"""

import errno
import logging
import math
import socket
import time
from collections.abc import Callable

from proxy.kernel import netlink
from proxy.kernel.api import Kernel

log = logging.getLogger(__name__)

NAME = "kube-proxy-py"
# Any number would do that no firewall logs to. This one is "kp" in ASCII.
NFLOG_GROUP = 27504

_NFLOG_CONFIGURE, _NFLOG_COMMAND, _NFLOG_BIND = 0x401, 1, b"\x01"
_POLL_SECONDS = 0.05
# The first release takes up to 4 s to notice a change to its rules, and then a full sync.
_PROOF_SECONDS = 10
# A proof costs it that sync, and it repairs ever more slowly if asked more often than this.
_TRUST_SECONDS = 65


class LinuxLock:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._claim = netlink.NetlinkSocket(netlink.NETLINK_NETFILTER)
        self._name = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._has_claim = self._has_name = False
        self._next_proof_at = -math.inf

    def try_acquire(self) -> bool:
        return self._try_claim() and self._try_name()

    def acquire(self, seconds: float = math.inf) -> bool:
        """A proof that is under way may outlast `seconds`."""
        from proxy.platform.first_release import is_nftables_watched

        deadline = time.monotonic() + seconds
        if not _poll(self._try_claim, deadline):
            return False
        # The first release watches in nftables mode, so most upgrades needn't disturb it.
        if is_nftables_watched() and seconds > _TRUST_SECONDS:
            _poll(self._try_name, time.monotonic() + _TRUST_SECONDS)
        while self._has_rival():
            if time.monotonic() >= deadline:
                return False
            _poll(self._try_name, min(deadline, time.monotonic() + _TRUST_SECONDS))
        return True

    def keep(self, after_repair: bool) -> bool:
        """Without the name, a repair may mean that the first release has got it since."""
        if self._try_name() or not after_repair or time.monotonic() < self._next_proof_at:
            return True
        self._next_proof_at = time.monotonic() + _TRUST_SECONDS
        return not self._has_rival()

    def close(self) -> None:
        self._name.close()
        self._claim.close()

    def _has_rival(self) -> bool:
        from proxy.platform.first_release import stray_rules

        if self._try_name():
            return False
        with stray_rules(self._kernel) as strays:

            def is_answered() -> bool:
                return any(stray.is_gone() for stray in strays)

            deadline = time.monotonic() + (_PROOF_SECONDS if strays else 0)
            has_ended = _poll(lambda: self._try_name() or is_answered(), deadline, pause=0.25)
        if not has_ended:
            message = "Ignoring a process that holds our socket's name but tends no rules"
            log.warning(message, extra={"socket": f"@{NAME}"})
        return has_ended and not self._has_name

    def _try_claim(self) -> bool:
        if self._has_claim:
            return True
        header = netlink.netfilter_header(socket.AF_UNSPEC, NFLOG_GROUP)
        try:
            self._claim.request(
                _NFLOG_CONFIGURE, header + netlink.attribute(_NFLOG_COMMAND, _NFLOG_BIND)
            )
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EBUSY):
                return False
            if error.errno != errno.EINVAL:
                raise
            log.warning("This kernel lacks nfnetlink_log, so the lock is a socket's name alone")
        self._has_claim = True
        return True

    def _try_name(self) -> bool:
        if not self._has_name:
            try:
                self._name.bind(f"\0{NAME}")
                self._has_name = True
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        return self._has_name


def _poll(is_done: Callable[[], bool], deadline: float, pause: float = _POLL_SECONDS) -> bool:
    while not is_done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
    return True
