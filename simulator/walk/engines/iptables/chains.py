"""A table's rules, made quick to try. Each chain is prepared when a packet first enters it."""

import re
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter

from fakes.kernel import FakeKernel
from fakes.quotes import Quote
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.writer import format_rule
from proxy.net import Address, Family
from simulator.outcome import Site
from simulator.walk.engines.iptables.matches import compile_test

_SERVICE_PORT = re.compile(r"[^\s/]+/[^\s/]+(?= |$)")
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

    @cached_property
    def site(self) -> Site:
        subject = _SERVICE_PORT.match(self._rule.comment)
        quote = self._quote or Quote(format_rule(self._rule), "")
        return Site(
            self._table, self.chain, quote.text, subject[0] if subject else "", quote.origin
        )

    @property
    def only_host(self) -> Address | None:
        """The one destination that it applies to, if it has one."""
        for match in self.matches[:2]:
            if isinstance(match, r.Destination) and not match.negated and match.cidr.size == 1:
                return match.cidr.first
            if not isinstance(match, r.Source):
                break
        return None


class Chain:
    """Most rules of a long chain are for one destination each, so they are filed under it."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.has_draws = any(isinstance(each, r.Chance) for step in steps for each in step.matches)
        by_host: dict[Address | None, list[Step]] = {}
        for step in steps:
            by_host.setdefault(step.only_host, []).append(step)
        self._for_any_host = by_host.pop(None, [])
        self._by_host = by_host

    def steps_for(self, destination: Address) -> list[Step]:
        """Those that may apply, in the chain's order."""
        own = self._by_host.get(destination)
        return sorted(own + self._for_any_host, key=_INDEX) if own else self._for_any_host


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
