"""One family's load balancers, by what they listen on."""

from collections.abc import Collection

from msgspec.structs import replace

from proxy.backends.kernelspace.bids import HEALTH_CHECK, LOAD_BALANCER, NODE_PORT, Bid
from proxy.backends.kernelspace.endpoints import Endpoints
from proxy.backends.kernelspace.failures import COLLISIONS, Failures
from proxy.kernel.hns.api import Balancer, Code, Hns, HnsError, Id, Listener, MappingFlags
from proxy.net import Address, Family


class Balancers:
    def __init__(self, hns: Hns, family: Family, endpoints: Endpoints, failures: Failures) -> None:
        self.writes = 0
        self._hns = hns
        self._family = family
        self._endpoints = endpoints
        self._failures = failures
        self._can_modify = hns.version().has_modify
        # None for those of another family or program.
        self._places: dict[Id, Listener | None] = {}
        # A fault of HNS's can leave several on one listener.
        self._held: dict[Listener, dict[Id, Balancer]] = {}
        self._kinds: dict[Listener, str] = {}

    @property
    def listeners(self) -> Collection[Listener]:
        return self._held.keys()

    def refresh(self) -> set[Listener]:
        """Returns the listeners on which others have made or deleted one. It reads only the new."""
        ids = self._hns.balancer_ids()
        touched = {self._forget(each) for each in self._places.keys() - ids}
        for balancer_id in sorted(ids - self._places.keys()):
            if balancer := self._hns.balancer(balancer_id):
                touched.add(self._learn(balancer_id, balancer, self._place_of(balancer)))
        return {each for each in touched if each}

    def is_intact(self, listener: Listener) -> bool:
        for balancer_id, believed in self._held.get(listener, {}).items():
            found = self._hns.balancer(balancer_id)
            if found is None or found.endpoints != believed.endpoints:
                return False
        return True

    def sends_to(self, listener: Listener, address: Address) -> bool:
        """Whether a load balancer there has this node's endpoint for the address."""
        member = self._endpoints.local(address)
        return any(member in each.endpoints for each in self._held.get(listener, {}).values())

    def holds(self, listener: Listener, wanted: Balancer | None) -> bool:
        if wanted is None:
            return not self._unwanted(listener)
        return list(self._held.get(listener, {}).values()) == [wanted]

    def put(self, listener: Listener, wanted: Balancer, bid: Bid) -> None:
        self._kinds[listener] = bid.kind
        try:
            self._put(listener, wanted, bid)
        except HnsError as error:
            # A call that seemed to fail may have made one, or a deletion may not have held.
            if error.code not in COLLISIONS:
                raise
            self._learn_rivals(listener)
            if listener not in self._held:
                raise
            self._put(listener, wanted, bid)

    def remove(self, listener: Listener) -> None:
        for balancer_id in self._unwanted(listener):
            self._delete(listener, balancer_id)
        self._kinds.pop(listener, None)

    def _put(self, listener: Listener, wanted: Balancer, bid: Bid) -> None:
        held = self._held.get(listener, {})
        best = max(held, key=lambda each: held[each] == wanted, default=None)
        for twin in [each for each in held if each != best]:
            self._delete(listener, twin)
        if best and held[best] == wanted:
            return
        if best and not (bid.may_modify and self._modify(listener, best, wanted)):
            self._delete(listener, best)
        if listener not in self._held:
            with self._failures.counted("create", bid.kind):
                self._learn(self._hns.create_balancer(wanted), wanted, listener)
            self.writes += 1

    def _modify(self, listener: Listener, balancer_id: Id, wanted: Balancer) -> bool:
        """False if it must be made anew, which breaks its connections."""
        held = self._held[listener]
        if not self._can_modify or replace(held[balancer_id], endpoints=wanted.endpoints) != wanted:
            return False
        try:
            with self._failures.counted("update", self._kinds[listener]):
                self._hns.modify_balancer(balancer_id, wanted)
        except HnsError as error:
            if error.code not in (Code.NOT_IMPLEMENTED, Code.NOT_FOUND, Code.BAD_POLICY):
                raise
            self._can_modify = error.code != Code.NOT_IMPLEMENTED
            return False
        held[balancer_id] = wanted
        self.writes += 1
        return True

    def _delete(self, listener: Listener, balancer_id: Id) -> None:
        kind = self._kinds.get(listener) or _likely_kind(self._held[listener][balancer_id])
        with self._failures.counted("delete", kind):
            self._hns.delete_balancer(balancer_id)
        self.writes += 1
        self._forget(balancer_id)

    def _unwanted(self, listener: Listener) -> list[Id]:
        held = self._held.get(listener, {})
        return [key for key, each in held.items() if not _may_be_a_host_port(each)]

    def _learn_rivals(self, listener: Listener) -> None:
        """Other news stays unread, for `refresh` to report."""
        for balancer_id in sorted(self._hns.balancer_ids() - self._places.keys()):
            balancer = self._hns.balancer(balancer_id)
            if balancer and (place := self._place_of(balancer)) in (listener, None):
                self._learn(balancer_id, balancer, place)

    def _place_of(self, balancer: Balancer) -> Listener | None:
        """A load balancer has no owner. It counts as a proxy's unless no proxy would make it."""
        listeners = balancer.listeners
        is_internal = any(MappingFlags.INTERNAL in each.flags for each in balancer.mappings)
        if balancer.family is not self._family or len(listeners) > 1 or is_internal:
            return None
        network = self._endpoints.site.network.id
        for endpoint_id in balancer.endpoints:
            if endpoint_id not in self._endpoints:
                stranger = self._hns.endpoint(endpoint_id)
                if stranger and stranger.network != network:
                    return None
        # One that has lost its ports is a wreck, and nothing is wanted on port 0.
        return listeners[0] if listeners else Listener(self._family, None, 0, 0)

    def _learn(
        self, balancer_id: Id, balancer: Balancer, place: Listener | None
    ) -> Listener | None:
        self._places[balancer_id] = place
        if place:
            self._held.setdefault(place, {})[balancer_id] = balancer
        return place

    def _forget(self, balancer_id: Id) -> Listener | None:
        if place := self._places.pop(balancer_id):
            del self._held[place][balancer_id]
            if not self._held[place]:
                del self._held[place]
        return place


def _may_be_a_host_port(balancer: Balancer) -> bool:
    return not balancer.vips and any(
        MappingFlags.EXTERNAL_VIP not in each.flags for each in balancer.mappings
    )


def _likely_kind(balancer: Balancer) -> str:
    """For one that an earlier run left. An externalIP's looks like a load balancer IP's."""
    if not balancer.vips:
        return NODE_PORT
    flags = balancer.mappings[0].flags if balancer.mappings else MappingFlags.NONE
    if MappingFlags.EXTERNAL_VIP in flags:
        return LOAD_BALANCER
    return HEALTH_CHECK if flags else "clusterip"
