"""HNS through its JSON calls, whoever carries them."""

from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias, TypeVar

from proxy.kernel.hns import wire
from proxy.kernel.hns.api import Balancer, Code, Endpoint, HnsError, Id, Network, Version
from proxy.net import Address

T = TypeVar("T")
Kind: TypeAlias = Literal["Network", "Endpoint", "LoadBalancer"]

_ABSENT = (Code.NOT_FOUND, Code.ENDPOINT_NOT_FOUND, Code.NETWORK_NOT_FOUND)


class Calls(Protocol):
    """The functions of `computenetwork.dll`, less their handles. They raise HnsError."""

    def version(self) -> str: ...

    def enumerate(self, kind: Kind, query: str) -> str: ...

    def read(self, kind: Kind, object_id: Id) -> str: ...

    def create(self, kind: Kind, settings: str, network: Id = "") -> str:
        """Returns the new object's properties. Only an endpoint needs `network`."""

    def modify(self, kind: Kind, object_id: Id, settings: str) -> None: ...

    def delete(self, kind: Kind, object_id: Id) -> None: ...


class HnsClient:
    def __init__(self, calls: Calls, host_mac: Callable[[Address], bytes | None]) -> None:
        self._calls = calls
        self._host_mac = host_mac

    def version(self) -> Version:
        return wire.read_version(self._calls.version())

    def host_mac(self, address: Address) -> bytes | None:
        return self._host_mac(address)

    def network(self, name: str) -> Network | None:
        ids = sorted(self._ids("Network", Name=name))
        return next(filter(None, (self._read("Network", i, wire.read_network) for i in ids)), None)

    def endpoint_ids(self, network: Id) -> set[Id]:
        return self._ids("Endpoint", VirtualNetwork=network)

    def endpoint(self, endpoint_id: Id) -> Endpoint | None:
        return self._read("Endpoint", endpoint_id, wire.read_endpoint)

    def create_endpoint(self, endpoint: Endpoint) -> Id:
        settings = wire.endpoint_json(endpoint)
        return wire.read_id(self._calls.create("Endpoint", settings, endpoint.network))

    def delete_endpoint(self, endpoint_id: Id) -> None:
        self._delete("Endpoint", endpoint_id)

    def balancer_ids(self) -> set[Id]:
        return self._ids("LoadBalancer")

    def balancer(self, balancer_id: Id) -> Balancer | None:
        return self._read("LoadBalancer", balancer_id, wire.read_balancer)

    def create_balancer(self, balancer: Balancer) -> Id:
        return wire.read_id(self._calls.create("LoadBalancer", wire.balancer_json(balancer)))

    def modify_balancer(self, balancer_id: Id, balancer: Balancer) -> None:
        self._calls.modify("LoadBalancer", balancer_id, wire.balancer_json(balancer))

    def delete_balancer(self, balancer_id: Id) -> None:
        self._delete("LoadBalancer", balancer_id)

    def _ids(self, kind: Kind, **wanted: str) -> set[Id]:
        return wire.read_ids(self._calls.enumerate(kind, wire.query(**wanted)))

    def _read(self, kind: Kind, object_id: Id, decode: Callable[[str], T]) -> T | None:
        try:
            return decode(self._calls.read(kind, object_id))
        except HnsError as error:
            if self._is_absence(error, kind, object_id):
                return None
            raise

    def _delete(self, kind: Kind, object_id: Id) -> None:
        try:
            self._calls.delete(kind, object_id)
        except HnsError as error:
            if not self._is_absence(error, kind, object_id):
                raise

    def _is_absence(self, error: HnsError, kind: Kind, object_id: Id) -> bool:
        """No document gives the code for an absent load balancer, so HNS's list decides."""
        if error.code in _ABSENT:
            return True
        return error.code != Code.SERVICE_DOWN and object_id not in self._ids(kind)
