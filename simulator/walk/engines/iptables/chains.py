"""A table's rules, made quick to try. Each chain is prepared when a packet first enters it."""

import re
from functools import cached_property

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import Table
from proxy.kernel.iptables.writer import format_rule
from simulator.outcome import Site
from simulator.walk.engines.iptables.matches import compile_test

_SERVICE_PORT = re.compile(r"[^\s/]+/[^\s/]+(?= |$)")


class Step:
    def __init__(self, table: str, chain: str, rule: r.Rule) -> None:
        self._place = table, chain
        self._rule = rule
        self.target = rule.target
        self.matches = [match for match in rule.matches if not isinstance(match, r.Comment)]
        self.tests = [compile_test(match) for match in self.matches]

    @cached_property
    def site(self) -> Site:
        subject = _SERVICE_PORT.match(self._rule.comment)
        return Site(*self._place, format_rule(self._rule), subject[0] if subject else "")


class Chains(dict[str, list[Step]]):
    def __init__(self, name: str, table: Table) -> None:
        self.name = name
        self.table = table

    def __missing__(self, chain: str) -> list[Step]:
        self[chain] = [Step(self.name, chain, rule) for rule in self.table.chains[chain]]
        return self[chain]
