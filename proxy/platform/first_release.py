"""Tells the first release from any other process that holds its socket's name.

The kernel won't say what capabilities a socket's owner has, and another pod's processes can't be
seen. But that release undoes any change to its rules, which takes NET_ADMIN. So it is given a
change that affects no packet. The names here are that release's, and must stay as they are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from proxy.kernel.api import Kernel
from proxy.kernel.iptables.api import NAT, DeleteRule, PrependRule
from proxy.kernel.iptables.rules import Comment, Rule
from proxy.kernel.netlink import NETLINK_NETFILTER
from proxy.kernel.nftables.api import AddChain, DeleteChain, TableId
from proxy.net import Family

_STRAY = "kube-proxy-py-lock-test"
_NFTABLES_GROUP_BIT = 1 << 6


class Stray(NamedTuple):
    is_gone: Callable[[], bool]
    remove: Callable[[], None]


def is_nftables_watched() -> bool:
    """Whether some process, which must have NET_ADMIN, hears of changes to nftables."""
    rows = (line.split() for line in Path("/proc/net/netlink").read_text().splitlines()[1:])
    return any(
        int(protocol) == NETLINK_NETFILTER and int(groups, 16) & _NFTABLES_GROUP_BIT
        for _, protocol, _, groups, *_ in rows
    )


@contextmanager
def stray_rules(kernel: Kernel) -> Iterator[list[Stray]]:
    """One in the rules of each mode and family that the node has."""
    strays = []
    for family in Family:
        for add in (_add_to_nftables, _add_to_iptables):
            with suppress(OSError):
                strays.append(add(kernel, family))
    try:
        yield strays
    finally:
        for stray in strays:
            with suppress(OSError):
                stray.remove()


def _add_to_nftables(kernel: Kernel, family: Family) -> Stray:
    table = TableId(family, "kube-proxy")
    commit = partial(kernel.nftables.commit, table)
    commit([AddChain(_STRAY)])

    def is_gone() -> bool:
        with suppress(OSError):
            found = kernel.nftables.read(table, elements_of=(), roughly=True)
            return found is not None and _STRAY not in found.chains
        return False

    return Stray(is_gone, partial(commit, [DeleteChain(_STRAY)]))


def _add_to_iptables(kernel: Kernel, family: Family) -> Stray:
    """IPVS mode has this chain too."""
    # With the legacy variant, it looks at its own chains only once a built-in one has changed.
    own, built_in = "KUBE-POSTROUTING", "POSTROUTING"
    rule = Rule((Comment(_STRAY),))
    commit = partial(kernel.iptables.commit, family, NAT)
    commit([PrependRule(own, rule), PrependRule(built_in, rule)])

    def is_gone() -> bool:
        with suppress(OSError):
            found = kernel.iptables.read_chain(family, NAT, own)
            return found is not None and rule not in found
        return False

    def remove() -> None:
        commit([DeleteRule(built_in, rule)])
        commit([DeleteRule(own, rule)])

    return Stray(is_gone, remove)
