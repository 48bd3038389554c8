"""Which addresses belong on the dummy device. IPVS sees a packet only if its address is local."""

from collections import Counter
from collections.abc import Iterable

from proxy.backends.ipvs.offers import Moves
from proxy.kernel.links.api import IPVS_DEVICE, Links
from proxy.net import Address, Family


class Device:
    """An address that is on another interface is local already, and its other ports not ours."""

    def __init__(self, links: Links, family: Family) -> None:
        self._links = links
        self._family = family
        self._users: Counter[Address] = Counter()
        # Of the frontends' addresses, those that are on the device and those that are the host's.
        self.bound: set[Address] = set()
        self._elsewhere: set[Address] = set()

    def create(self) -> bool:
        """True if it was missing."""
        is_missing = not self._links.exists(IPVS_DEVICE)
        if is_missing:
            self._links.add_dummy(IPVS_DEVICE)
        return is_missing

    def start(self, moves: Moves) -> tuple[list[Address], list[Address]]:
        """Take in the first frontends, read the kernel, and return what to bind and to unbind."""
        hosts = self._host_addresses()
        wanted = self._count(moves)
        self._elsewhere = hosts.intersection(wanted)
        self.bound = set(wanted) - hosts
        found = set(self._links.bound(IPVS_DEVICE, self._family))
        return sorted(self.bound - found), sorted(found - self.bound)

    def follow(self, moves: Moves) -> tuple[list[Address], list[Address]]:
        """Take in a change, and return what to bind and to unbind."""
        to_bind, to_unbind = [], []
        for address in self._count(moves):
            if address not in self._users:
                self._elsewhere.discard(address)
                if address in self.bound:
                    to_unbind.append(address)
            elif address not in self.bound and address not in self._elsewhere:
                if self._links.is_local(address):
                    self._elsewhere.add(address)
                else:
                    to_bind.append(address)
        return self._note(to_bind, to_unbind)

    def follow_host(self) -> tuple[list[Address], list[Address]]:
        """The same, for addresses that the host has lost or gained, as in a failover."""
        hosts = self._host_addresses()
        to_bind, to_unbind = sorted(self._elsewhere - hosts), sorted(hosts & self.bound)
        self._elsewhere = (self._elsewhere & hosts).union(to_unbind)
        return self._note(to_bind, to_unbind)

    def write(self, to_bind: list[Address], to_unbind: list[Address]) -> None:
        if to_bind:
            self._links.bind(IPVS_DEVICE, to_bind)
        if to_unbind:
            self._links.unbind(IPVS_DEVICE, to_unbind)

    def has_lost(self, address: Address) -> bool:
        links = self._links
        if address not in self.bound or links.is_local(address):
            return False
        # An IPv6 address becomes local a moment after it is bound, so only the list can tell.
        return not links.exists(IPVS_DEVICE) or address not in links.bound(
            IPVS_DEVICE, self._family
        )

    def _count(self, moves: Moves) -> Iterable[Address]:
        """Returns the addresses that have gained or lost a frontend."""
        touched: dict[Address, None] = {}
        for old, new in moves.values():
            for offer, step in ((new, 1), (old, -1)):
                if offer and (address := offer.frontend.address):
                    touched[address] = None
                    self._users[address] += step
                    if not self._users[address]:
                        del self._users[address]
        return touched

    def _note(
        self, to_bind: list[Address], to_unbind: list[Address]
    ) -> tuple[list[Address], list[Address]]:
        self.bound.update(to_bind)
        self.bound.difference_update(to_unbind)
        return to_bind, to_unbind

    def _host_addresses(self) -> set[Address]:
        return {each.address for each in self._links.addresses(without=IPVS_DEVICE)}
