"""Which Services a change can reach. The rest have the same rules and surroundings as before."""

from proxy.cluster.objects import Key
from proxy.net import Address, Family
from simulator.diff.side import Side
from simulator.running.directory import places_of
from simulator.running.node_proxy import changed_in

# It stands for a Service in the ServiceCIDRs' cases, which belong to none.
_RANGES: Key = ""


class Touched:
    def __init__(self, old: Side, new: Side, is_exhaustive: bool = False) -> None:
        self._sides = old, new
        was, now = old.simulation.cluster, new.simulation.cluster
        self._edited = set(changed_in(was.services, now.services))
        # An address or port that was tried for being vacant may have found an owner, or lost one.
        self._edited |= {key for key, _ in changed_in(old.cases.beside, new.cases.beside)}
        self._unallocated: set[Address | int] = {
            spot.address
            for side in self._sides
            for family in Family
            for spot in side.cases.beside.get((_RANGES, family), ())
        }
        places = {place for key in self._edited for place in self._places(key)}
        # In IPVS mode, a Service that takes a host's address cuts that host off.
        takes_a_host = any(
            isinstance(place, bytes) and side.simulation.network.node_for(place)
            for place in places
            for side in self._sides
        )
        self._is_all = is_exhaustive or takes_a_host or _ground(old) != _ground(new)
        self._keys = set() if self._is_all else self._reached(places)

    def __contains__(self, key: Key) -> bool:
        return self._is_all or key in self._keys

    def rivals(self, key: Key) -> list[Key]:
        """Those that it may win an address or a node port from, or lose one to."""
        if not self._edited or key not in self:
            return []
        sharers = self._at(self._places(key)) - {key}
        return sorted(sharers if key in self._edited else sharers & self._edited)

    def _reached(self, places: set[Address | int]) -> set[Key]:
        """`places` are those of the Services that were edited."""
        was, now = (side.simulation for side in self._sides)
        moved = places | set(changed_in(was.network.pods, now.network.pods))
        moved |= set(changed_in(was.network.lost_pods, now.network.lost_pods))
        moved |= was.network.outside ^ now.network.outside
        moved |= {port for _, _, port in was.network.listeners ^ now.network.listeners}
        slices = changed_in(was.cluster.slices, now.cluster.slices)
        owners = (side.cluster.slices.get(name) for name in slices for side in (was, now))
        reslotted = {each.service_key for each in owners if each and each.service_key}
        moved |= {place for key in reslotted for place in self._places(key)}
        leading_there = {
            key
            for key, frontends in self._sides[1].catalog.by_service.items()
            for frontend in frontends
            if any(each.address in moved or each.port in moved for each in frontend.offer.endpoints)
        }
        on_hosts = self._at({*now.network.nodes, *now.network.gateways})
        return {_RANGES} | self._edited | reslotted | self._at(moved) | leading_there | on_hosts

    def _places(self, key: Key) -> set[Address | int]:
        if key == _RANGES:
            return self._unallocated
        versions = (side.simulation.cluster.services.get(key) for side in self._sides)
        return {place for service in versions if service for place in places_of(service)}

    def _at(self, places: set[Address | int]) -> set[Key]:
        keys = {key for side in self._sides for key in side.simulation.fleet.directory.at(places)}
        return keys if self._unallocated.isdisjoint(places) else keys | {_RANGES}


def _ground(side: Side) -> object:
    """What bears on every Service's connections."""
    cluster, network = side.simulation.cluster, side.simulation.network
    return (
        side.simulation.settings,
        {name: (e.metadata.labels, e.spec, e.status) for name, e in cluster.nodes.items()},
        side.catalog.service_ranges,
        (network.claims, network.listening_ranges),
        (side.cases.unused_port, [side.cases.usual_outsider(family) for family in Family]),
    )
