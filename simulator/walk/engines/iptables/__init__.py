"""Interprets the tables of the fake iptables."""

from collections.abc import Iterator
from functools import partial

from fakes.kernel import FakeKernel
from proxy.kernel.iptables.api import FILTER, MANGLE, NAT, Rules, Table
from proxy.kernel.iptables.rules import Count, Rule, Verdict
from proxy.kernel.iptables.writer import format_tables
from proxy.kernel.nftables.api import Hook
from proxy.net import Family
from simulator.walk.engines import Handler, Listing
from simulator.walk.engines.iptables.chains import Chains
from simulator.walk.engines.iptables.traversal import Traversal
from simulator.walk.packet import Packet

_PRIORITIES = {"raw": -300, MANGLE: -150, NAT: -100, FILTER: 0, "security": 50}
_SOURCE_NAT_PRIORITY = 100
_TOOLS = {Family.IPV4: "iptables-restore", Family.IPV6: "ip6tables-restore"}


def handlers(kernel: FakeKernel, family: Family) -> Iterator[Handler]:
    for label, table in _tables(kernel, family).items():
        chains = Chains(kernel, family, label)
        # Where a dump has both variants of a table, one is labelled as in "nat (legacy)".
        name = label.partition(" ")[0]
        for chain, policy in table.policies.items():
            # An empty nat chain still counts: it keeps established flows translated.
            if name != NAT and policy is Verdict.ACCEPT and not table.chains[chain]:
                continue
            is_source_nat = name == NAT and chain in ("INPUT", "POSTROUTING")
            priority = _SOURCE_NAT_PRIORITY if is_source_nat else _PRIORITIES[name]
            yield Handler(Hook[chain], priority, partial(_run, chains, chain), name == NAT, label)


def listings(kernel: FakeKernel) -> Iterator[Listing]:
    for family, tool in _TOOLS.items():
        tables = _tables(kernel, family)
        used = {
            name: Table(
                {chain: _uncounted(rules) for chain, rules in table.chains.items()}, table.policies
            )
            for name, table in tables.items()
            if table != Table.empty(name)
        }
        if used:
            yield Listing(tool, format_tables(used))


def _uncounted(rules: Rules) -> Rules:
    """iptables-restore can't create an nfacct counter, and refuses a rule that lacks its own."""
    kept = []
    for rule in rules:
        matches = tuple(match for match in rule.matches if not isinstance(match, Count))
        if rule.target is not None or matches == rule.matches:
            kept.append(Rule(matches, rule.target))
    return tuple(kept)


def _tables(kernel: FakeKernel, family: Family) -> dict[str, Table]:
    return {name: table for (of, name), table in kernel.iptables.tables.items() if of is family}


def _run(chains: Chains, chain: str, packet: Packet) -> None:
    Traversal(chains, packet).run(chain)
