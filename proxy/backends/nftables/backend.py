"""Keeps one family's table equal to the plan. Each sync takes effect at one instant."""

import errno
from collections.abc import Collection, Mapping
from functools import partial
from itertools import pairwise

from proxy.backends.api import Differences, Survey, two_sided
from proxy.backends.nftables.contents import Contents
from proxy.backends.nftables.difference import difference, unmatched
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.backends.nftables.stages import stages
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.nftables.api import AddTable, DeleteTable, Nftables, Table, TableId
from proxy.net import Family
from proxy.plan.model import Plan

# How the kernel says that the table holds something that reading it didn't reveal.
_MISREAD = (errno.EBUSY, errno.EEXIST, errno.EINVAL, errno.ENOENT, errno.EOPNOTSUPP)


class NftablesBackend:
    def __init__(self, nftables: Nftables, family: Family) -> None:
        self._nftables = nftables
        self._id = TableId(family, TABLE_NAME)
        self._watch = nftables.watch(self._id)
        self._contents = Contents()

    def reconcile(self, plan: Plan) -> bool:
        wanted = self._contents.whole(plan)
        # Whatever was done to the table so far is about to be seen.
        self._watch.was_touched()
        found = self._nftables.read(self._id, elements_of=wanted.sets)
        if found is None or found.is_dormant:
            self._replace(wanted)
            return True
        # Mending, rather than replacing, keeps the clients' pins.
        operations = difference(found, wanted)
        try:
            if operations:
                self._nftables.commit(self._id, operations)
        except OSError as error:
            if error.errno not in _MISREAD:
                raise
            self._replace(wanted)
        return bool(operations)

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        for old, new in pairwise(stages(*self._contents.change(plan, changed))):
            if operations := difference(old, new):
                self._nftables.commit(self._id, operations)

    def survey(self, plan: Plan) -> Survey:
        return partial(_survey, self._id, self._contents.successor(), plan)

    def has_drifted(self) -> bool:
        return self._watch.was_touched()

    def tidy(self) -> None:
        """Nothing in this mode waits on time."""

    def statistics(self) -> Mapping[tuple[str, str], int]:
        return {}

    def _replace(self, wanted: Table) -> None:
        contents = difference(Table(), wanted)
        # Adding it first lets the deletion succeed whether or not there is a table.
        self._nftables.commit(self._id, [AddTable(), DeleteTable(), AddTable(), *contents])


def _survey(table: TableId, contents: Contents, plan: Plan, kernel: Kernel) -> Differences:
    wanted = contents.whole(plan)
    found = kernel.nftables.read(table, elements_of=wanted.sets, roughly=True)
    if found is None or found.is_dormant:
        found = Table()
    return two_sided(missing=unmatched(wanted, found), stale=unmatched(found, wanted))
