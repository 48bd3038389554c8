"""Keeps the ipsets' entries in step with the frontends that need them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from proxy.backends.ipvs.offers import Moves
from proxy.backends.ipvs.sets import Role, memberships
from proxy.kernel.ipset.api import Entry, Ipsets
from proxy.net import Address, Family

ByRole: TypeAlias = dict[Role, list[Entry]]


class Members:
    """Entries are counted, since frontends share endpoints and health check ports."""

    def __init__(self, ipsets: Ipsets, family: Family) -> None:
        self._ipsets = ipsets
        self._family = family
        self._counts: dict[Role, Counter[Entry]] = {role: Counter() for role in Role}

    def count(
        self, moves: Moves, bound: Iterable[Address], unbound: Iterable[Address]
    ) -> tuple[ByRole, ByRole]:
        """Take in a change, and return the entries to add and to remove."""
        joining = [(Role.BOUND, Entry(address)) for address in bound]
        leaving = [(Role.BOUND, Entry(address)) for address in unbound]
        for listener, (old, new) in moves.items():
            joining += memberships(listener, new) if new else ()
            leaving += memberships(listener, old) if old else ()
        added: ByRole = defaultdict(list)
        removed: ByRole = defaultdict(list)
        for role, entry in joining:
            counts = self._counts[role]
            counts[entry] += 1
            if counts[entry] == 1:
                added[role].append(entry)
        for role, entry in leaving:
            counts = self._counts[role]
            counts[entry] -= 1
            if not counts[entry]:
                del counts[entry]
                removed[role].append(entry)
        return added, removed

    def create_sets(self) -> bool:
        """True if any was missing."""
        present = set(self._ipsets.names())
        missing = [role for role in Role if role.set_name(self._family) not in present]
        for role in missing:
            self._ipsets.create(role.spec(self._family))
        return bool(missing)

    def compare(self) -> tuple[ByRole, ByRole]:
        """Read the kernel, and return the entries that it lacks and those that it has too many."""
        missing: ByRole = {}
        stale: ByRole = {}
        for role, wanted in self._counts.items():
            found = set(self._ipsets.entries(role.set_name(self._family)))
            if entries := [entry for entry in wanted if entry not in found]:
                missing[role] = entries
            if entries := list(found.difference(wanted)):
                stale[role] = entries
        return missing, stale

    def add(self, entries: ByRole) -> None:
        # Backwards, so that a frontend's allowed sources are in place before it is restricted.
        for role in reversed(Role):
            if role in entries:
                self._ipsets.add(role.set_name(self._family), entries[role])

    def remove(self, entries: ByRole) -> None:
        for role in Role:
            if role in entries:
                self._ipsets.remove(role.set_name(self._family), entries[role])

    def have_right_sizes(self) -> bool:
        try:
            return all(
                self._ipsets.size(role.set_name(self._family)) == len(wanted)
                for role, wanted in self._counts.items()
            )
        except FileNotFoundError:
            return False
