"""Finds which variant of iptables the host uses. Rules in the other would be out of its sight."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from proxy.kernel.iptables.api import FILTER, MANGLE, NAT
from proxy.kernel.iptables.programs import Programs
from proxy.net import Family

# Chains that give the answer away, the surest first.
_SIGNS = (
    (MANGLE, "KUBE-IPTABLES-HINT", "the kubelet"),
    (MANGLE, "KUBE-KUBELET-CANARY", "the kubelet"),
    (NAT, "KUBE-POSTROUTING", "an earlier proxy"),
)


def choose_variant(installed: Sequence[Programs]) -> tuple[Programs, str]:
    """The variant to use, and why."""
    if len(installed) == 1:
        return installed[0], "it is the only one installed"
    for table, chain, author in _SIGNS:
        for programs in installed:
            if any(_listings(programs, table, chain)):
                return programs, f"{author} left chain {chain} there"
    counts = {programs: _count_rules(programs) for programs in installed}
    if any(counts.values()):
        return max(installed, key=counts.__getitem__), "it holds the most rules"
    return installed[0], "neither holds rules, and it is the default"


def _count_rules(programs: Programs) -> int:
    tables = (FILTER, NAT, MANGLE)
    return sum(text.count("\n-A ") for table in tables for text in _listings(programs, table))


def _listings(programs: Programs, table: str, *chain: str) -> Iterator[str]:
    for family in Family:
        with suppress(OSError):
            if programs.has_table(family, table):
                yield programs.run(family, "", "--wait", "5", "-t", table, "-S", *chain)
