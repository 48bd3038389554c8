"""Keeps one family's chains equal to the plan."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from proxy.backends.api import Differences, Survey
from proxy.backends.chain_keeper import ChainKeeper, Layout
from proxy.backends.iptables import names, skeleton
from proxy.backends.iptables.contents import Contents
from proxy.backends.iptables.skeleton import Abilities
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.iptables.api import FILTER, NAT, DeleteChain, Rules, SetChain
from proxy.kernel.iptables.rules import Rule
from proxy.net import Family
from proxy.plan.model import Place, Plan
from proxy.plan.problems import Problem

# Each counts both families' packets.
COUNTER_METRICS = {
    skeleton.INVALID_COUNTER: "iptables_ct_state_invalid_dropped_packets_total",
    skeleton.LOCALHOST_COUNTER: "iptables_localhost_nodeports_accepted_packets_total",
}
_TOTAL = "sync_proxy_rules_iptables_total"
_LAST = "sync_proxy_rules_iptables_last"
# With this prefix, either proxy removes it if a crash leaves it behind.
_REHEARSAL = names.ENDPOINT + "REHEARSAL"
_BE_LIBERAL = "net.netfilter.nf_conntrack_tcp_be_liberal"


class IptablesBackend:
    def __init__(self, kernel: Kernel, family: Family) -> None:
        self._kernel = kernel
        self._keeper = ChainKeeper(kernel.iptables, family)
        self._contents: Contents | None = None
        # The number of rules in each chain, by table.
        self._sizes: dict[str, dict[str, int]] = {NAT: {}, FILTER: {}}
        self._figures = {(name, table): 0 for name in (_TOTAL, _LAST) for table in self._sizes}

    def reconcile(self, plan: Plan) -> bool:
        self._contents, layout = _render(plan, self._kernel)
        differed = self._keeper.reconcile(layout)
        for table, written in layout.chains.items():
            self._sizes[table].clear()
            self._figures[_TOTAL, table] = self._figures[_LAST, table] = 0
            self._count_rules(table, written)
        return differed

    def take_udp_frontends(self) -> Collection[Place]:
        return self._keeper.take_udp_frontends()

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        if self._contents is None or plan.node != self._contents.node:
            self.reconcile(plan)
            return
        for table in self._sizes:
            self._figures[_LAST, table] = 0
        for table, edits in self._contents.change(plan, changed):
            self._keeper.update(table, edits)
            self._count_rules(table, edits)

    def survey(self, plan: Plan) -> Survey:
        return partial(_survey, plan)

    def has_drifted(self) -> bool:
        return self._keeper.has_drifted()

    def tidy(self) -> list[Problem]:
        self._keeper.look_again()
        return []

    def statistics(self) -> Mapping[tuple[str, ...], int]:
        figures: dict[tuple[str, ...], int] = dict(self._figures.items())
        for counter, metric in COUNTER_METRICS.items():
            with suppress(OSError):
                figures[metric, ""] = self._kernel.iptables.read_counter(counter)
        return figures

    def _count_rules(self, table: str, written: Mapping[str, Rules | None]) -> None:
        sizes = self._sizes[table]
        before = sum(sizes.pop(name, 0) for name in written)
        new_sizes = {name: len(rules) for name, rules in written.items() if rules}
        sizes |= new_sizes
        after = sum(new_sizes.values())
        self._figures[_LAST, table] += after
        self._figures[_TOTAL, table] += after - before


def rehearse(kernel: Kernel, plan: Plan) -> None:
    """Writes the rules, without their jumps, into a chain that no packet meets."""
    family = plan.node.family
    for table, chains in _render(plan, kernel)[1].chains.items():
        rules = [Rule(r.matches) if r.next_chain else r for held in chains.values() for r in held]
        kernel.iptables.commit(family, table, [SetChain(_REHEARSAL, tuple(rules))])
        kernel.iptables.commit(family, table, [DeleteChain(_REHEARSAL)])


def _survey(plan: Plan, kernel: Kernel) -> Differences:
    _, layout = _render(plan, kernel)
    return ChainKeeper(kernel.iptables, plan.node.family).differences(layout)


def _render(plan: Plan, kernel: Kernel) -> tuple[Contents, Layout]:
    abilities = _abilities(kernel)
    contents = Contents(plan.node, abilities)
    chains = skeleton.fixed_chains(plan.node, abilities)
    for table, edits in contents.change(plan, plan.services):
        chains[table] |= {name: rules for name, rules in edits.items() if rules is not None}
    return contents, Layout(chains, skeleton.jumps(plan.node))


def _abilities(kernel: Kernel) -> Abilities:
    has_counters = is_liberal = False
    with suppress(OSError):  # Many kernels are built without nfacct.
        for counter in COUNTER_METRICS:
            kernel.iptables.add_counter(counter)
        has_counters = True
    with suppress(FileNotFoundError):
        is_liberal = bool(kernel.sysctls.read(_BE_LIBERAL))
    return Abilities(has_counters=has_counters, drops_invalid=not is_liberal)
