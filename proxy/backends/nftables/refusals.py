"""Chains that turn a packet away."""

from proxy.backends.nftables.counters import counting
from proxy.backends.nftables.sets import Door
from proxy.backends.nftables.shapes import ChainShape
from proxy.kernel.nftables.rules import Reject, Rule, is_protocol, rule
from proxy.net import Transport
from proxy.plan.model import NodePlan, Outcome

REFUSE = "refuse"
NO_ENDPOINTS = rule(Reject(), comment="the Service port has no endpoints")


class CountedRefusal(ChainShape, frozen=True):
    door: Door

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        return *counting(self.door, Outcome.NO_ENDPOINTS, node.family), NO_ENDPOINTS


class Reset(ChainShape, frozen=True):
    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        why = "the connection's endpoint has left"
        return (rule(is_protocol(Transport.TCP), Reject(with_reset=True), comment=why),)


RESET = Reset("reset-connection")


def counted_refusal(door: Door) -> CountedRefusal:
    return CountedRefusal(f"{REFUSE}-{door.value}-counted", door)
