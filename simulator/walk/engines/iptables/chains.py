"""A table's rules, made quick to try. Each chain is prepared when a packet first enters it."""

import re
from functools import cached_property
from itertools import zip_longest

from fakes.quotes import Quote, Quotes
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import Table
from proxy.kernel.iptables.writer import format_rule
from proxy.net import Family
from simulator.outcome import Site
from simulator.walk.engines.iptables.matches import compile_test

_SERVICE_PORT = re.compile(r"[^\s/]+/[^\s/]+(?= |$)")


class Step:
    def __init__(self, table: str, chain: str, rule: r.Rule, quote: Quote | None) -> None:
        self._quote = quote
        self._place = table, chain
        self._rule = rule
        self.target = rule.target
        self.matches = [match for match in rule.matches if not isinstance(match, r.Comment)]
        self.tests = [compile_test(match) for match in self.matches]

    @cached_property
    def site(self) -> Site:
        subject = _SERVICE_PORT.match(self._rule.comment)
        quote = self._quote or Quote(format_rule(self._rule), "")
        return Site(*self._place, quote.text, subject[0] if subject else "", quote.origin)


class Chains(dict[str, list[Step]]):
    def __init__(self, family: Family, name: str, table: Table, quotes: Quotes) -> None:
        self._family = family
        self._quotes = quotes
        self.name = name
        self.table = table

    def __missing__(self, chain: str) -> list[Step]:
        quotes = self._quotes.get(((self._family, self.name), chain), ())
        quoted = zip_longest(self.table.chains[chain], quotes)
        self[chain] = [Step(self.name, chain, rule, quote) for rule, quote in quoted]
        return self[chain]
