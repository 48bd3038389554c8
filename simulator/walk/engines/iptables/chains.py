"""A table's rules, made quick to try. Each chain is prepared when a packet first enters it."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter

from fakes.kernel import FakeKernel
from fakes.quotes import Quote
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.writer import format_rule
from proxy.net import Address, Cidr, Family
from simulator.model.outcome import Site
from simulator.walk.engines.iptables.matches import compile_test

_SERVICE_PORT = re.compile(r"[^\s/]+/[^\s/]+(?= |$)")
_FEW = 2
_INDEX = attrgetter("index")


class Step:
    def __init__(
        self, chains: "Chains", chain: str, index: int, rule: r.Rule, quote: Quote | None
    ) -> None:
        self._quote = quote
        self._table = chains.name
        self._rule = rule
        self.chain = chain
        self.index = index
        self.target = rule.target
        self.matches = [match for match in rule.matches if not isinstance(match, r.Comment)]
        self.tests = [compile_test(match, chains.kernel) for match in self.matches]
        self.destinations = _destinations(self.matches)

    @cached_property
    def site(self) -> Site:
        subject = _SERVICE_PORT.match(self._rule.comment)
        quote = self._quote or Quote(format_rule(self._rule), "")
        return Site(
            self._table, self.chain, quote.text, subject[0] if subject else "", quote.origin
        )


def _destinations(matches: Iterable[r.Match]) -> Cidr | None:
    """The range that a rule is confined to, before any match that has an effect."""
    for match in matches:
        if isinstance(match, r.Destination) and not match.negated:
            return match.cidr
        if not isinstance(match, r.Source):
            break
    return None


class Chain:
    """Most rules of a long chain are for a few destinations, so a packet need try only its own."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.has_draws = any(isinstance(each, r.Chance) for step in steps for each in step.matches)
        self._for_all = [step for step in steps if step.destinations is None]
        self.is_filed = len(steps) - len(self._for_all) > _FEW
        self._by_range: dict[Cidr, list[Step]] = {}
        for step in steps:
            if step.destinations:
                self._by_range.setdefault(step.destinations, []).append(step)
        self._lengths = {cidr.length for cidr in self._by_range}
        self._found: dict[Address, list[Step]] = {}

    def steps_for(self, destination: Address) -> list[Step]:
        """Those that may apply, in the chain's order."""
        steps = self._found.get(destination)
        if steps is None:
            ranges = (Cidr.around(destination, length) for length in self._lengths)
            own = [step for cidr in ranges for step in self._by_range.get(cidr, ())]
            steps = sorted(own + self._for_all, key=_INDEX) if own else self._for_all
            self._found[destination] = steps
        return steps


class Chains(dict[str, Chain]):
    def __init__(self, kernel: FakeKernel, family: Family, name: str) -> None:
        self._id = family, name
        self.kernel = kernel
        self.name = name
        self.table = kernel.iptables.tables[family, name]

    def __missing__(self, name: str) -> Chain:
        quotes = self.kernel.iptables.quotes.get((self._id, name), ())
        quoted = enumerate(zip_longest(self.table.chains[name], quotes))
        self[name] = Chain([Step(self, name, index, *each) for index, each in quoted])
        return self[name]
