"""Keeps one family's table equal to the plan, with one transaction for each sync."""

import errno
from collections.abc import Collection, Mapping

from proxy.backends.nftables.contents import Contents
from proxy.backends.nftables.difference import difference
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.cluster.objects import Key
from proxy.kernel.nftables.api import AddTable, DeleteTable, Nftables, Table, TableId
from proxy.net import Family
from proxy.plan.model import NodePlan, Plan

# How the kernel says that the table holds something that reading it didn't reveal.
_MISREAD = (errno.EBUSY, errno.EEXIST, errno.EINVAL, errno.ENOENT, errno.EOPNOTSUPP)


class NftablesBackend:
    def __init__(self, nftables: Nftables, family: Family) -> None:
        self._nftables = nftables
        self._id = TableId(family, TABLE_NAME)
        self._watch = nftables.watch(self._id)
        self._contents = Contents()
        self._node: NodePlan | None = None

    def reconcile(self, plan: Plan) -> bool:
        wanted = self._contents.whole(plan)
        self._node = plan.node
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
        if plan.node != self._node:
            self.reconcile(plan)
        elif operations := difference(*self._contents.change(plan, changed)):
            self._nftables.commit(self._id, operations)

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
