"""The kernel's memory for a node's rules, as what the machine gets back when they are removed."""

import re
import time
from contextlib import closing
from pathlib import Path

from e2e.bench.loads import NODE
from e2e.bench.node import FreshNode
from e2e.lab.lab import PROGRAMS
from proxy.kernel.netlink import NETLINK_NETFILTER, NetlinkSocket, netfilter_header

_DELETE_FLOWS = 0x102
_STEADY_MEGABYTES = 0.2
_STEADY_SECONDS = 0.4
_MOST_READINGS = 25


def remove_rules(node: FreshNode, patience: float) -> float:
    """Returns the megabytes that this frees. The node's proxy must have ended."""
    # The benchmark's own flows would otherwise expire meanwhile, and be counted.
    with node.lab.nodes[NODE].entered(), closing(NetlinkSocket(NETLINK_NETFILTER)) as netlink:
        netlink.request(_DELETE_FLOWS, netfilter_header(0))
    before = _steady_megabytes()
    cleaner = node.lab.start(NODE, [*PROGRAMS["ours"], "--cleanup"])
    if cleaner.wait(patience):
        raise RuntimeError(f"the rules could not be removed:\n{cleaner.log[-3000:]}")
    return max(before - _steady_megabytes(), 0)


def _steady_megabytes() -> float:
    """The kernel frees in the background."""
    latest = _megabytes()
    for _ in range(_MOST_READINGS):
        time.sleep(_STEADY_SECONDS)
        earlier, latest = latest, _megabytes()
        if abs(latest - earlier) < _STEADY_MEGABYTES:
            break
    return latest


def _megabytes() -> float:
    text = Path("/proc/meminfo").read_text()
    sizes = re.findall(r"^(?:SUnreclaim|VmallocUsed|Percpu): +(\d+)", text, re.MULTILINE)
    return sum(map(int, sizes)) * 1024 / 1e6
