"""Reads which UDP frontends a nat table serves, whether this proxy or upstream wrote it."""

from collections.abc import Iterator

from proxy.kernel.iptables.api import Table
from proxy.kernel.iptables.rules import Destination, Port, Rule
from proxy.net import Cidr, Transport
from proxy.plan.model import Place

# The two lists of frontends, and the branches of the trees that this proxy makes of them.
_LISTS = ("KUBE-SERVICES", "KUBE-NODEPORTS", "KUBE-SVC-A-", "KUBE-SVC-N-")


def udp_frontends(nat: Table) -> set[Place]:
    lists = (rules for name, rules in nat.chains.items() if name.startswith(_LISTS))
    return {place for rules in lists for rule in rules for place in _udp_place(rule)}


def _udp_place(rule: Rule) -> Iterator[Place]:
    address = None
    for match in rule.matches:
        match match:
            case Destination(cidr) if cidr == Cidr.host(cidr.first):
                address = cidr.first
            case Port(Transport.UDP, first, last) if first == last:
                yield address, first
