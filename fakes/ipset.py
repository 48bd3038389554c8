"""IP sets in memory."""

import errno
from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from fakes.bulk import try_each
from fakes.faults import Faults, refusal
from proxy.kernel.ipset.api import MAX_NAME_LENGTH, Entry, SetSpec, SetType
from proxy.net import Cidr, family_of


class _Set:
    def __init__(self, spec: SetSpec) -> None:
        self.spec = spec
        self.entries: dict[Entry, None] = {}
        # The prefix lengths that a look-up has to try.
        self.lengths: set[int] = set()

    def add(self, entry: Entry) -> None:
        self._check(entry)
        is_full = self.spec.family and len(self.entries) >= self.spec.max_entries
        if is_full and entry not in self.entries:
            raise refusal(errno.ENOSPC, f"{entry} in ipset {self.spec.name}")
        self.entries[entry] = None
        if entry.network:
            self.lengths.add(entry.network.length)

    def remove(self, entry: Entry) -> None:
        self._check(entry)
        self.entries.pop(entry, None)

    def _check(self, entry: Entry) -> None:
        network = entry.network
        addresses = [each for each in (entry.address, network and network.first) if each]
        is_foreign = any(family_of(address) is not self.spec.family for address in addresses)
        if is_foreign or (network and network.length == 0):
            raise refusal(errno.EINVAL, f"{entry} in ipset {self.spec.name}")


class FakeIpsets:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._sets: dict[str, _Set] = {}
        # How many rules refer to each set. The iptables fake keeps the count.
        self.references: Counter[str] = Counter()
        # The sets within each of another program's sets of type list:set.
        self.members: dict[str, list[str]] = {}

    def contains(self, name: str, entry: Entry) -> bool:
        """Look up a packet's fields. `entry.network` holds its address, as a /32 or /128."""
        found = self._find(name)
        if entry.network is None:
            return entry in found.entries
        address = entry.network.first
        return any(
            structs.replace(entry, network=Cidr.around(address, length)) in found.entries
            for length in found.lengths
            if length <= entry.network.length
        )

    def names(self) -> list[str]:
        return list(self._sets)

    def describe(self, name: str) -> SetSpec:
        return self._find(name).spec

    def size(self, name: str) -> int:
        return len(self._find(name).entries)

    def entries(self, name: str) -> list[Entry]:
        return list(self._find(name).entries)

    def create(self, spec: SetSpec) -> None:
        self._faults.check("create ipset")
        if len(spec.name) > MAX_NAME_LENGTH:
            raise refusal(errno.EINVAL, f"ipset {spec.name}")
        if spec.name in self._sets:
            raise refusal(errno.EEXIST, f"ipset {spec.name}")
        self._sets[spec.name] = _Set(SetSpec(spec.name, spec.type) if _is_ports(spec) else spec)

    def destroy(self, name: str) -> None:
        self._faults.check("destroy ipset")
        self._find(name)
        if self.references[name] > 0:
            raise refusal(errno.EBUSY, f"ipset {name}")
        del self._sets[name]

    def add(self, name: str, entries: Iterable[Entry]) -> None:
        self._faults.check("add to ipset")
        try_each(entries, self._find(name).add)

    def remove(self, name: str, entries: Iterable[Entry]) -> None:
        self._faults.check("remove from ipset")
        try_each(entries, self._find(name).remove)

    def _find(self, name: str) -> _Set:
        if name not in self._sets:
            raise refusal(errno.ENOENT, f"ipset {name}")
        return self._sets[name]


def _is_ports(spec: SetSpec) -> bool:
    return spec.type == SetType.PORT
