"""Chains that narrow an element for a whole address and protocol down to some ranges of ports."""

from proxy.backends.nftables.shapes import ChainShape, digest
from proxy.kernel.nftables.rules import RETURN, Below, Field, Rule, goto, is_local, rule
from proxy.plan.model import NodePlan, PortRange

_LAST_PORT = 65535


class Gate(ChainShape, frozen=True):
    ranges: tuple[PortRange, ...]
    onward: str

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        spare = rule(is_local(Field.DADDR_TYPE), RETURN, comment="the node's own address")
        return spare, *(rule(*_within(each), goto(self.onward)) for each in self.ranges)


def gate(ranges: tuple[PortRange, ...], onward: str) -> Gate:
    return Gate(f"ports-{digest(repr((*map(tuple, ranges), onward)).encode())}", ranges, onward)


def _within(ports: PortRange) -> list[Below]:
    upper = [Below(Field.DPORT, ports.last + 1)] if ports.last < _LAST_PORT else []
    return [Below(Field.DPORT, ports.first, negated=True), *upper]
