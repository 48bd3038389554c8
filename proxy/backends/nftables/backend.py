"""Keeps one family's table equal to the plan. Each sync takes effect at one instant."""

import errno
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import pairwise

from proxy.backends.api import Differences, Survey, two_sided
from proxy.backends.nftables import affinity
from proxy.backends.nftables.contents import Contents
from proxy.backends.nftables.difference import difference, unmatched
from proxy.backends.nftables.found_frontends import FrontendSets, udp_frontends
from proxy.backends.nftables.guards import holds_ranges
from proxy.backends.nftables.inherited_pins import OLD_PINS, inherit_pins
from proxy.backends.nftables.pools import holds_pools
from proxy.backends.nftables.sets import ON_DEMAND, OVERFLOWS, TABLE_NAME, set_specs
from proxy.backends.nftables.skeleton import with_way_to_rosters
from proxy.backends.nftables.stages import stages
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.nftables.api import (
    AddElements,
    AddTable,
    Chain,
    DeleteTable,
    Nftables,
    Operation,
    Table,
    TableId,
)
from proxy.net import Family
from proxy.plan.model import Place, Plan
from proxy.plan.problems import Problem

# How the kernel says that the table holds something that reading it didn't reveal.
_MISREAD = (errno.EBUSY, errno.EEXIST, errno.EINVAL, errno.ENOENT, errno.EOPNOTSUPP)


class NftablesBackend:
    def __init__(self, nftables: Nftables, family: Family) -> None:
        self._nftables = nftables
        self._id = TableId(family, TABLE_NAME)
        self._watch = nftables.watch(self._id)
        self._contents = Contents()
        self._udp_frontends: set[Place] = set()

    def reconcile(self, plan: Plan) -> bool:
        # Whatever was done to the table so far is about to be seen.
        self._watch.was_touched()
        found = self._nftables.read(self._id, elements_of=_OurSets(self._id.family))
        self._udp_frontends |= udp_frontends(found, self._id.family)
        self._contents.adopt_seniority(plan, found.chains if found else {})
        # Mending, rather than replacing, keeps the clients' pins.
        if found is not None and not found.is_dormant:
            wanted = self._contents.whole(plan)
            try:
                is_old = OLD_PINS in found.sets
                return self._pass_through(
                    self._upgrade(plan, wanted) if is_old else [found, wanted]
                )
            except OSError as error:
                if error.errno not in _MISREAD:
                    raise
        self._nftables.commit(self._id, self._replacement(plan))
        return True

    def take_udp_frontends(self) -> Collection[Place]:
        found, self._udp_frontends = self._udp_frontends, set()
        return found

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        self._pass_through(stages(*self._contents.change(plan, changed)))

    def survey(self, plan: Plan) -> Survey:
        return partial(_survey, self._id, self._contents.successor(), plan)

    def has_drifted(self) -> bool:
        return self._watch.was_touched()

    def tidy(self) -> list[Problem]:
        """Names the Services that have more clients than pins."""
        try:
            tags = self._nftables.read_expiring(self._id, OVERFLOWS)
        except FileNotFoundError:
            return []  # Another program removed it, which `has_drifted` is there to notice.
        return affinity.overflows(tags, self._contents.services()) if tags else []

    def statistics(self) -> Mapping[tuple[str, ...], int]:
        return {}

    def _pass_through(self, states: list[Table]) -> bool:
        """True if any of them differs from the one before."""
        differed = False
        for old, new in pairwise(states):
            if operations := difference(old, new):
                self._nftables.commit(self._id, operations)
                differed = True
        return differed

    def _upgrade(self, plan: Plan, wanted: Table) -> list[Table]:
        found = self._nftables.read(self._id) or Table()
        found = inherit_pins(self._nftables, self._id, found, plan)
        # Old and new rules can stand side by side only if they agree on the sets that both use.
        agree = all(found.sets.get(name, spec) == spec for name, spec in wanted.sets.items())
        if not agree:
            return [found, wanted]
        return [found, *stages(with_way_to_rosters(found, self._id.family), wanted)]

    def _replacement(self, plan: Plan) -> Iterator[Operation]:
        """Each part is let go once it is encoded, since this is the daemon's peak of memory."""
        table, rest = self._contents.whole_in_parts(plan)
        # Adding it first lets the deletion succeed whether or not there is a table.
        yield from (AddTable(), DeleteTable(), AddTable())
        yield from difference(Table(), table)
        del table
        yield from (AddElements(name, elements) for name, elements in rest if elements)


class _OurSets(FrontendSets):
    """Upstream's sets may be large, and are about to be deleted, so only its frontends are read."""

    def __init__(self, family: Family) -> None:
        self._fixed = {*set_specs(family), *ON_DEMAND}

    def __contains__(self, name: object) -> bool:
        is_ours = name in self._fixed or holds_pools(str(name)) or holds_ranges(str(name))
        return is_ours or super().__contains__(name)


def rehearse(kernel: Kernel, plan: Plan) -> None:
    """Writes the rules into a table that no packet meets, and that the same commit deletes."""
    wanted = Contents().whole(plan)
    wanted.chains = {name: Chain(each.rules) for name, each in wanted.chains.items()}
    operations = [AddTable(), *difference(Table(), wanted), DeleteTable()]
    kernel.nftables.commit(TableId(plan.node.family, f"{TABLE_NAME}-rehearsal"), operations)


def _survey(table: TableId, contents: Contents, plan: Plan, kernel: Kernel) -> Differences:
    wanted = contents.whole(plan)
    found = kernel.nftables.read(table, elements_of=wanted.sets, roughly=True)
    if found is None or found.is_dormant:
        found = Table()
    return two_sided(missing=unmatched(wanted, found), stale=unmatched(found, wanted))
