"""Chains that enforce loadBalancerSourceRanges. Services with the same ranges share one."""

from proxy.backends.nftables.counters import counting
from proxy.backends.nftables.sets import Door
from proxy.backends.nftables.shapes import ChainShape, SetShape, Shape, digest
from proxy.kernel.nftables.api import Elements, SetSpec, Span
from proxy.kernel.nftables.rules import DROP, RETURN, Field, InSet, Rule, in_cidr, rule
from proxy.net import Cidr, Family
from proxy.plan.model import NodePlan, Outcome

# The kernel finds a set by searching all of the table's, so a few ranges are better off as rules.
MOST_INLINE_RANGES = 8
_PREFIX = "allowed-sources-"


class Ranges(SetShape, frozen=True):
    cidrs: tuple[Cidr, ...]

    def spec(self, family: Family) -> SetSpec:
        return SetSpec(Field.saddr(family), has_intervals=True)

    def elements(self) -> Elements:
        return {Span(cidr.first, cidr.last): None for cidr in self.cidrs}


class Guard(ChainShape, frozen=True):
    ranges: Ranges
    counts_at: Door | None

    def needs(self) -> tuple[Shape, ...]:
        return (self.ranges,) if len(self.ranges.cidrs) > MOST_INLINE_RANGES else ()

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        source = Field.saddr(node.family)
        if self.needs():
            allowed = [rule(InSet(source, self.ranges.name), RETURN)]
        else:
            allowed = [rule(in_cidr(source, cidr), RETURN) for cidr in self.ranges.cidrs]
        count = counting(self.counts_at, Outcome.SOURCE_NOT_ALLOWED, node.family)
        return (
            *allowed,
            *count,
            rule(DROP, comment="the source is outside loadBalancerSourceRanges"),
        )


def guard(cidrs: tuple[Cidr, ...], counts_at: Door | None) -> Guard:
    name = digest(b"".join([cidr.first + cidr.length.to_bytes() for cidr in cidrs]))
    counted = f"-{counts_at.value}-counted" if counts_at else ""
    return Guard(f"check-source-{name}{counted}", Ranges(_PREFIX + name, cidrs), counts_at)


def holds_ranges(set_name: str) -> bool:
    return set_name.startswith(_PREFIX)
