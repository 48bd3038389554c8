"""HNS in memory. It follows Microsoft's documents and upstream's reports, not a real HNS."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from fakes.faults import Faults
from proxy.kernel.hns.api import (
    Balancer,
    Code,
    Endpoint,
    HnsError,
    Id,
    Listener,
    Network,
    RemoteSubnet,
    Version,
)
from proxy.net import Address, format_address, is_loopback, is_unicast

HOST_MAC = bytes.fromhex("00155d000001")


class FakeHns:
    """It starts as a node does once its network plugin has run: with the L2Bridge `cbr0`."""

    def __init__(self, faults: Faults | None = None) -> None:
        self.release = Version(15, 4)
        self.is_down = False
        # Listeners that something other than a load balancer holds.
        self.taken: set[Listener] = set()
        self.calls: Counter[str] = Counter()
        self.networks: dict[Id, Network] = {}
        self.endpoints: dict[Id, Endpoint] = {}
        self.balancers: dict[Id, Balancer] = {}
        self.listeners: dict[Listener, list[Id]] = {}
        # For the walk: the endpoint to which a load balancer's hash sends each client.
        self.hashed: dict[tuple[Balancer, Address], Address] = {}
        self._faults = faults or Faults()
        self._failures: dict[str, list[int]] = {}
        self._serial = count(1)
        self._references: Counter[Id] = Counter()
        self._remote_addresses: set[tuple[Id, Address]] = set()
        self.add_network("cbr0")

    def fail_next(self, call: str, code: int = Code.FAILED, times: int = 1) -> None:
        """`call` is the name of a method."""
        self._failures.setdefault(call, []).extend([code] * times)

    def add_network(
        self, name: str, is_overlay: bool = False, subnets: Iterable[RemoteSubnet] = ()
    ) -> Id:
        """As the network plugin would. One of the same name goes, with all that is on it."""
        self.remove_network(name)
        network = Network(self._new_id(), name, is_overlay, frozenset(subnets))
        self.networks[network.id] = network
        return network.id

    def remove_network(self, name: str) -> None:
        """Its load balancers stay, and refer to endpoints that are gone."""
        doomed = {key for key, network in self.networks.items() if network.name == name}
        for endpoint_id in [key for key, each in self.endpoints.items() if each.network in doomed]:
            self.remove_endpoint(endpoint_id)
        for network_id in doomed:
            del self.networks[network_id]

    def add_endpoint(self, endpoint: Endpoint) -> Id:
        """As another program would, even where a remote endpoint has the address."""
        endpoint_id = self._new_id()
        self.endpoints[endpoint_id] = endpoint
        if endpoint.is_remote:
            self._remote_addresses.update((endpoint.network, each) for each in endpoint.addresses)
        return endpoint_id

    def remove_endpoint(self, endpoint_id: Id) -> None:
        """As another program would, even while load balancers refer to it."""
        endpoint = self.endpoints.pop(endpoint_id)
        if endpoint.is_remote:
            self._remote_addresses -= {(endpoint.network, each) for each in endpoint.addresses}

    def add_balancer(self, balancer: Balancer, balancer_id: Id = "") -> Id:
        """Unchecked, like those that a fault has left in a real HNS."""
        balancer_id = balancer_id or self._new_id()
        self.balancers[balancer_id] = balancer
        self._references.update(balancer.endpoints)
        for listener in balancer.listeners:
            self.listeners.setdefault(listener, []).append(balancer_id)
        return balancer_id

    def remove_balancer(self, balancer_id: Id) -> None:
        balancer = self.balancers.pop(balancer_id)
        self._references.subtract(balancer.endpoints)
        for listener in balancer.listeners:
            self.listeners[listener].remove(balancer_id)
            if not self.listeners[listener]:
                del self.listeners[listener]

    def version(self) -> Version:
        self._enter("version")
        return self.release

    def host_mac(self, address: Address) -> bytes | None:
        return HOST_MAC

    def network(self, name: str) -> Network | None:
        self._enter("network")
        return next((each for each in self.networks.values() if each.name == name), None)

    def endpoint_ids(self, network: Id) -> set[Id]:
        self._enter("endpoint_ids")
        return {key for key, each in self.endpoints.items() if each.network == network}

    def endpoint(self, endpoint_id: Id) -> Endpoint | None:
        self._enter("endpoint")
        return self.endpoints.get(endpoint_id)

    def create_endpoint(self, endpoint: Endpoint) -> Id:
        self._enter("create_endpoint")
        if endpoint.network not in self.networks:
            raise HnsError(Code.NETWORK_NOT_FOUND, "the network was not found")
        for address in endpoint.addresses:
            if is_loopback(address) or not is_unicast(address):
                raise HnsError(Code.BAD_ADDRESS, f"{format_address(address)} is invalid")
            if (endpoint.network, address) in self._remote_addresses:
                raise HnsError(Code.RESERVED_ADDRESS, f"{format_address(address)} is reserved")
        return self.add_endpoint(endpoint)

    def delete_endpoint(self, endpoint_id: Id) -> None:
        self._enter("delete_endpoint")
        if endpoint_id in self.endpoints:
            if self._references[endpoint_id]:
                raise HnsError(Code.STILL_REFERENCED, "the endpoint is still referenced")
            self.remove_endpoint(endpoint_id)

    def balancer_ids(self) -> set[Id]:
        self._enter("balancer_ids")
        return set(self.balancers)

    def balancer(self, balancer_id: Id) -> Balancer | None:
        self._enter("balancer")
        return self.balancers.get(balancer_id)

    def create_balancer(self, balancer: Balancer) -> Id:
        self._enter("create_balancer")
        self._check(balancer)
        if any(each in self.listeners or each in self.taken for each in balancer.listeners):
            raise HnsError(Code.PORT_TAKEN, "the port already exists")
        return self.add_balancer(balancer)

    def modify_balancer(self, balancer_id: Id, balancer: Balancer) -> None:
        self._enter("modify_balancer")
        if not self.release.has_modify:
            raise HnsError(Code.NOT_IMPLEMENTED, "not implemented")
        if balancer_id not in self.balancers:
            raise HnsError(Code.NOT_FOUND, "the load balancer was not found")
        self._check(balancer)
        if replace(self.balancers[balancer_id], endpoints=balancer.endpoints) != balancer:
            raise HnsError(Code.BAD_POLICY, "only the endpoints can be modified")
        self.remove_balancer(balancer_id)
        self.add_balancer(balancer, balancer_id)

    def delete_balancer(self, balancer_id: Id) -> None:
        self._enter("delete_balancer")
        if balancer_id in self.balancers:
            self.remove_balancer(balancer_id)

    def _check(self, balancer: Balancer) -> None:
        release = self.release
        is_too_new = (balancer.is_dsr and not release.has_dsr) or (
            balancer.is_ipv6 and not release.has_ipv6
        )
        if is_too_new or not balancer.endpoints or not balancer.mappings:
            raise HnsError(Code.BAD_POLICY, "the policy is invalid")
        if not balancer.endpoints <= self.endpoints.keys():
            raise HnsError(Code.ENDPOINT_NOT_FOUND, "an endpoint was not found")

    def _enter(self, call: str) -> None:
        self.calls[call] += 1
        if self.is_down:
            raise HnsError(Code.SERVICE_DOWN, f"{call}: the interface is unknown")
        if self._failures.get(call):
            raise HnsError(self._failures[call].pop(0), f"{call}: made to fail")
        try:
            self._faults.check(call)
        except OSError as error:
            raise HnsError(Code.FAILED, str(error)) from None

    def _new_id(self) -> Id:
        """No two fields are alike, so that a GUID whose bytes were swapped is a stranger."""
        return f"{next(self._serial):08x}-ab12-cd34-ef56-0123456789ab"
