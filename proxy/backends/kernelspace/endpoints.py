"""The network's endpoints. Local ones are the network plugin's, and are never deleted."""

from collections.abc import Iterator

from proxy.backends.kernelspace.site import Site
from proxy.kernel.hns.api import Endpoint, Hns, Id
from proxy.net import Address, Family, family_of


class Endpoints:
    def __init__(self, hns: Hns, family: Family, site: Site) -> None:
        self.site = site
        self.writes = 0
        self._hns = hns
        self._family = family
        self._by_id: dict[Id, Endpoint] = {}
        self._by_address: dict[Address, dict[Id, Endpoint]] = {}
        self._by_name: dict[str, set[Id]] = {}
        self._blank: set[Id] = set()

    def __contains__(self, endpoint_id: Id) -> bool:
        return endpoint_id in self._by_id

    def refresh(self) -> tuple[list[Endpoint], list[Endpoint]]:
        """Returns those that others have made and deleted. It reads only the new ones."""
        ids = self._hns.endpoint_ids(self.site.network.id)
        gone = [self._forget(each) for each in self._by_id.keys() - ids]
        come = []
        # One that was read before it had an address may have one by now.
        for endpoint_id in list(self._blank):
            if (endpoint := self._hns.endpoint(endpoint_id)) and endpoint.addresses:
                self._forget(endpoint_id)
        for endpoint_id in sorted(ids - self._by_id.keys()):
            if endpoint := self._hns.endpoint(endpoint_id):
                self._learn(endpoint_id, endpoint)
                come.append(endpoint)
        return come, gone

    def addresses_of(self, endpoint: Endpoint) -> list[Address]:
        return [each for each in endpoint.addresses if family_of(each) is self._family]

    def addresses(self) -> set[Address]:
        return set(self._by_address)

    def has(self, address: Address) -> bool:
        return address in self._by_address

    def named(self, name: str) -> tuple[Id, Endpoint] | None:
        found = min(self._by_name.get(name, ()), default=None)
        return (found, self._by_id[found]) if found else None

    def local(self, address: Address) -> Id | None:
        return next((key for key, each in self._at(address) if not each.is_remote), None)

    def serving(self, wanted: Endpoint) -> Id | None:
        """The endpoint that stands for a remote address. Two for one address send packets astray.

        So if another program has one there, it is used, whatever it says.
        """
        address = wanted.addresses[0]
        found = self.local(address)
        for key, each in self._at(address):
            if not found and not self.site.is_a_proxys(each):
                found = key
        right = (key for key, each in self._at(address) if _are_alike(each, wanted))
        return found or next(right, None)

    def surplus(self, address: Address, wanted: Endpoint | None) -> list[Id]:
        """The proxy's own endpoints at an address, but for the one that serves `wanted`."""
        kept = self.serving(wanted) if wanted else None
        return [
            key for key, each in self._at(address) if key != kept and self.site.is_a_proxys(each)
        ]

    def create(self, endpoint: Endpoint) -> Id:
        endpoint_id = self._hns.create_endpoint(endpoint)
        self.writes += 1
        self._learn(endpoint_id, endpoint)
        return endpoint_id

    def delete(self, endpoint_id: Id) -> None:
        self._hns.delete_endpoint(endpoint_id)
        self.writes += 1
        self._forget(endpoint_id)

    def _at(self, address: Address) -> Iterator[tuple[Id, Endpoint]]:
        return iter(self._by_address.get(address, {}).items())

    def _learn(self, endpoint_id: Id, endpoint: Endpoint) -> None:
        self._by_id[endpoint_id] = endpoint
        if not endpoint.addresses:
            self._blank.add(endpoint_id)
        self._by_name.setdefault(endpoint.name, set()).add(endpoint_id)
        for address in self.addresses_of(endpoint):
            # In the order of their IDs, so that a restart chooses among twins as this run does.
            held = self._by_address.get(address, {}) | {endpoint_id: endpoint}
            self._by_address[address] = dict(sorted(held.items()))

    def _forget(self, endpoint_id: Id) -> Endpoint:
        endpoint = self._by_id.pop(endpoint_id)
        self._blank.discard(endpoint_id)
        self._by_name[endpoint.name].remove(endpoint_id)
        if not self._by_name[endpoint.name]:
            del self._by_name[endpoint.name]
        for address in set(self.addresses_of(endpoint)):
            del self._by_address[address][endpoint_id]
            if not self._by_address[address]:
                del self._by_address[address]
        return endpoint


def _are_alike(one: Endpoint, other: Endpoint) -> bool:
    return (one.mac, one.provider) == (other.mac, other.provider)
