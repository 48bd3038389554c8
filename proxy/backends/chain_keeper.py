"""Keeps a proxy's iptables chains and jumps as they should be, among other programs' rules."""

from collections.abc import Hashable, Iterator, Mapping

from msgspec import Struct

from proxy.backends.chain_frontends import udp_frontends
from proxy.kernel.iptables.api import (
    FILTER,
    MANGLE,
    NAT,
    UNREADABLE,
    DeleteChain,
    DeleteRule,
    Iptables,
    Operation,
    PrependRule,
    Rules,
    SetChain,
    Table,
)
from proxy.kernel.iptables.rules import Comment, ConntrackState, Rule
from proxy.net import Family
from proxy.plan.model import Place

MARK_MASQ = "KUBE-MARK-MASQ"
_CANARY = "KUBE-PROXY-CANARY"

# Every chain of iptables or IPVS mode, ours or upstream's, has one of these names or prefixes.
_TOP_LEVEL = frozenset(
    {
        "KUBE-EXTERNAL-SERVICES",
        "KUBE-FORWARD",
        "KUBE-IPVS-FILTER",
        "KUBE-IPVS-OUT-FILTER",
        "KUBE-LOAD-BALANCER",
        MARK_MASQ,
        "KUBE-NODE-PORT",
        "KUBE-NODEPORTS",
        "KUBE-POSTROUTING",
        _CANARY,
        "KUBE-PROXY-FIREWALL",
        "KUBE-SERVICES",
        "KUBE-SOURCE-RANGES-FIREWALL",
    }
)
_PREFIXES = ("KUBE-SVC-", "KUBE-SVL-", "KUBE-EXT-", "KUBE-FW-", "KUBE-SEP-", "KUBE-XLB-")


class Hookup(Struct, frozen=True):
    """A jump from a built-in chain."""

    table: str
    chain: str
    rule: Rule


class Layout(Struct, frozen=True):
    # By table. A chain whose name is not a proxy's is shared: rules are only ever added to it.
    chains: Mapping[str, Mapping[str, Rules]]
    # Those of one chain are in the order in which packets meet them.
    jumps: tuple[Hookup, ...] = ()


class ChainKeeper:
    def __init__(self, iptables: Iptables, family: Family) -> None:
        self._iptables = iptables
        self._family = family
        self._watches: dict[str, _Watch] = {}
        # The unwanted chains that could only be emptied, because others' rules lead to them.
        self.pinned: list[str] = []
        self._udp_frontends: set[Place] = set()

    def reconcile(self, layout: Layout) -> bool:
        """Write what differs, and remove what else a proxy left. True if anything differed."""
        differed = False
        for table, operations in self._repairs(layout):
            self._iptables.commit(self._family, table, operations)
            differed |= bool(operations)
        return differed

    def take_udp_frontends(self) -> set[Place]:
        """Those in the rules that have been read since this was last called."""
        found, self._udp_frontends = self._udp_frontends, set()
        return found

    def differences(self, layout: Layout) -> set[Hashable]:
        """What `reconcile` would write."""
        return {(table, each) for table, operations in self._repairs(layout) for each in operations}

    def has_predecessor(self) -> bool:
        """Whether some proxy's rules, perhaps this one's, are in the nat table."""
        return bool(self._iptables.read_chain(self._family, NAT, "KUBE-POSTROUTING"))

    def update(self, table: str, chains: Mapping[str, Rules | None]) -> None:
        """Write these chains in one transaction, without reading any. None deletes one."""
        operations = [
            DeleteChain(name) if rules is None else SetChain(name, rules)
            for name, rules in chains.items()
        ]
        self._iptables.commit(self._family, table, operations)
        self._watches[table].expect(chains)

    def has_drifted(self) -> bool:
        """A flushed table shows at once, and an edit of a top-level chain within a few calls."""
        return any(
            not watch.check_next(self._iptables, self._family, table)
            for table, watch in self._watches.items()
        )

    def look_again(self) -> None:
        """Have `has_drifted` go through the top-level chains even if no stamp has changed."""
        for watch in self._watches.values():
            watch.stamp = None

    def _repairs(self, layout: Layout) -> Iterator[tuple[str, list[Operation]]]:
        """Each table's transactions. A table is read only once those before it have been taken."""
        self.pinned = []
        self._watches = {}
        # Only upstream writes to mangle, which may be large, and only this.
        if self._iptables.read_chain(self._family, MANGLE, _CANARY) is not None:
            yield MANGLE, [DeleteChain(_CANARY)]
        # Refusals go first, so that nothing slips out before them. But a predecessor may serve
        # packets without translating them, as IPVS does, and those must not meet our refusals.
        for name in (NAT, FILTER) if self.has_predecessor() else (FILTER, NAT):
            chains = layout.chains.get(name, {})
            table = self._read(name, shared=[each for each in chains if not is_proxys(each)])
            jumps = {
                chain: tuple(j.rule for j in layout.jumps if (j.table, j.chain) == (name, chain))
                for chain in table.policies
            }
            # In this order, no packet meets a half-built path.
            yield name, list(_chain_changes(table, chains))
            yield name, [op for chain in jumps for op in _jump_changes(table, chain, jumps[chain])]
            yield name, list(self._removals(table, chains))
            self._watches[name] = _Watch(jumps, chains)

    def _read(self, name: str, shared: list[str]) -> Table:
        """Our own chains can be rewritten unread, but a shared one would gain our rules again."""
        table = self._iptables.read(self._family, name)
        if name == NAT:
            self._udp_frontends |= udp_frontends(table)
        for chain in shared:
            if table.chains.get(chain) == UNREADABLE:
                table.chains[chain] = self._iptables.read_chain(self._family, name, chain) or ()
        return table

    def _removals(self, table: Table, wanted: Mapping[str, Rules]) -> Iterator[Operation]:
        in_use = {
            rule.next_chain
            for name, rules in table.chains.items()
            if not is_proxys(name)
            for rule in rules
            if not (name in table.policies and _is_hookup(rule))
        }
        for name, rules in table.chains.items():
            if name in wanted or not is_proxys(name):
                continue
            if name not in in_use:
                yield DeleteChain(name)
                continue
            self.pinned.append(name)
            if rules:
                yield SetChain(name)


class _Watch:
    """Reads one table's chains in turn, one to a call, until all have been seen since it changed.

    Only chains that should have rules take a turn, so whichever is next reveals a flush.
    """

    def __init__(self, jumps: Mapping[str, Rules], chains: Mapping[str, Rules]) -> None:
        self.stamp: Hashable = None
        shared = {name: rules for name, rules in chains.items() if not is_proxys(name)}
        # These may hold other programs' rules as well.
        self._shared = {name: rules for name, rules in {**jumps, **shared}.items() if rules}
        self._chains: dict[str, Rules] = {}
        self._turn = self._unseen = 0
        self.expect(chains)

    def expect(self, chains: Mapping[str, Rules | None]) -> None:
        for name in sorted(_TOP_LEVEL.intersection(chains)):
            if rules := chains[name]:
                self._chains[name] = rules
            else:
                self._chains.pop(name, None)

    def check_next(self, iptables: Iptables, family: Family, table: str) -> bool:
        names = [*self._shared, *self._chains]
        if names and (stamp := iptables.stamp(family, table)) != self.stamp:
            self.stamp, self._unseen = stamp, len(names)
        if not self._unseen:
            return True
        name = names[self._turn % len(names)]
        found = iptables.read_chain(family, table, name) or ()
        ours = self._shared.get(name)
        if not (set(ours).issubset(found) if ours else found == self._chains[name]):
            return False
        self._turn += 1
        self._unseen -= 1
        return True


def is_proxys(chain: str) -> bool:
    return chain in _TOP_LEVEL or chain.startswith(_PREFIXES)


def _is_hookup(rule: Rule) -> bool:
    # A jump with any other condition, or one that only marks, is an operator's own.
    is_plain = all(isinstance(match, Comment | ConntrackState) for match in rule.matches)
    return is_plain and rule.next_chain in _TOP_LEVEL and rule.next_chain != MARK_MASQ


def _chain_changes(table: Table, wanted: Mapping[str, Rules]) -> Iterator[Operation]:
    for name, rules in wanted.items():
        found = table.chains.get(name)
        if found is not None and not is_proxys(name):
            yield from (PrependRule(name, rule) for rule in reversed(rules) if rule not in found)
        elif found != rules:
            yield SetChain(name, rules)


def _jump_changes(table: Table, chain: str, wanted: Rules) -> Iterator[Operation]:
    """Jumps that are right stay where they are, since a network plugin may want to come first."""
    found = table.chains[chain]
    present = [rule for rule in found if _is_hookup(rule)]
    if present != [rule for rule in wanted if _is_hookup(rule)]:
        yield from (DeleteRule(chain, rule) for rule in present)
        found = tuple(rule for rule in found if rule not in present)
    yield from (PrependRule(chain, rule) for rule in reversed(wanted) if rule not in found)
