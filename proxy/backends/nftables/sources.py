"""Chains that sort a frontend's packets by their source, and mark them for masquerading."""

from collections.abc import Callable
from functools import cache

from proxy.backends.nftables.counters import counting
from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.rules import (
    DROP,
    Assign,
    Compare,
    DataType,
    Field,
    Masked,
    Rule,
    Statement,
    goto,
    in_cidr,
    is_local,
    rule,
)
from proxy.net import Cidr
from proxy.plan.model import Case, NodePlan, Outcome, PodInterface, Source, Target


def describe(cases: tuple[Case, ...], name_pool: Callable[[Target], str]) -> str:
    """The part of a chain's name that says what `sorting_rules` would do."""
    words: list[str] = []
    for source, target, masquerade in cases:
        is_last = source is Source.OUTSIDE
        words.append(("else" if words else "all") if is_last else source.value)
        words.append("drop" if target is Target.DROP else name_pool(target) + "-snat" * masquerade)
    return "-".join(words)


def sorting_rules(
    cases: tuple[Case, ...],
    node: NodePlan,
    chain_of_pool: Callable[[Target], str],
    counts_at: Door | None,
) -> tuple[Rule, ...]:
    rules = []
    for source, target, masquerade in cases:
        if (test := _comes_from(source, node)) is not None:
            mark = (_set_mark(node.masquerade_mark),) if masquerade else ()
            onward = DROP if target is Target.DROP else goto(chain_of_pool(target))
            outcome = Outcome.NO_LOCAL_ENDPOINT if target is Target.DROP else Outcome.FORWARDED
            rules += counting(counts_at, outcome, node.family, *test)
            rules.append(rule(*test, *mark, onward))
    return tuple(rules)


def _comes_from(source: Source, node: NodePlan) -> tuple[Statement, ...] | None:
    """None if no packet does."""
    match source, node.pods:
        case Source.OUTSIDE, _:
            return ()
        case Source.NODE, _:
            return (is_local(Field.SADDR_TYPE),)
        case _, Cidr() as pods:
            return (in_cidr(Field.saddr(node.family), pods),)
        case _, PodInterface(name, is_prefix):
            size = 0 if is_prefix else DataType.INTERFACE_NAME.size
            return (Compare(Field.IIFNAME, name.encode().ljust(size, b"\0")),)
    return None


@cache
def _set_mark(mark: int) -> Assign:
    others = DataType.MARK.pack(0xFFFFFFFF ^ mark)
    return Assign(Field.MARK, Masked(Field.MARK, others, DataType.MARK.pack(mark)))
