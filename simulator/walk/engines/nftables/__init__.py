"""Runs nftables rules. Each chain is compiled to closures when a packet first enters it."""

from collections.abc import Iterator

from fakes.kernel import FakeKernel
from proxy.kernel.nftables.rules import VerdictKind
from proxy.kernel.nftables.text import format_table
from proxy.net import Family
from simulator.walk.engines import Handler, Listing
from simulator.walk.engines.nftables.chains import Chains
from simulator.walk.engines.nftables.sets import Sets


def handlers(kernel: FakeKernel, family: Family) -> Iterator[Handler]:
    for table_id, table in kernel.nftables.tables.items():
        if table_id.family is not family or table.is_dormant:
            continue
        chains = Chains(table_id, table, Sets(kernel, table_id, table), kernel.nftables.quotes)
        for name, chain in table.chains.items():
            if base := chain.attachment:
                is_nat = base.type == "nat"
                if is_nat or base.policy is VerdictKind.DROP or not chains.is_idle(name):
                    run = chains.base(name, base.policy)
                    yield Handler(base.hook, base.priority, run, is_nat, table_id.name)


def listings(kernel: FakeKernel) -> Iterator[Listing]:
    if tables := kernel.nftables.tables:
        yield Listing("nft", "".join(format_table(*each) for each in tables.items()))
