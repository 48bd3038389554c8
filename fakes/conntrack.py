"""The connection tracking table, in memory."""

from collections.abc import Iterator

from fakes.clock import FakeClock
from fakes.faults import Faults
from proxy.kernel.conntrack.api import Destinations, Direction, Flow
from proxy.net import Address, Family, Transport, family_of


def _places(direction: Direction) -> list[tuple[Address | None, int]]:
    address, port = direction.destination, direction.destination_port
    return [(address, port), (None, port), (address, 0)]


class FakeConntrack:
    def __init__(self, faults: Faults, clock: FakeClock) -> None:
        self._faults = faults
        self._clock = clock
        # Each flow is filed under both of its directions, with the time when it expires.
        self._table: dict[tuple[Transport, Direction], tuple[Flow, float]] = {}

    def track(self, flow: Flow, seconds: float) -> None:
        """Add or renew a flow, as a packet would."""
        for direction in (flow.original, flow.reply):
            self._table[flow.protocol, direction] = flow, self._clock.now + seconds

    def find(self, protocol: Transport, direction: Direction) -> Flow | None:
        """The live flow that a packet going either way belongs to."""
        flow, expiry = self._table.get((protocol, direction), (None, 0.0))
        return flow if expiry > self._clock.now else None

    def flows(
        self,
        family: Family,
        protocol: Transport,
        port: int,
        address: Address | None = None,
        only_opening: bool = False,
        among: Destinations | None = None,
    ) -> Iterator[Flow]:
        self._faults.check("conntrack dump")
        for direction in [each for kind, each in self._table if kind is protocol]:
            flow = self.find(protocol, direction)
            if (
                flow is not None
                and flow.original == direction
                and family_of(direction.source) is family
                and direction.goes_to(address, port)
                and (among is None or any(each in among for each in _places(direction)))
                and (flow.is_opening or not only_opening)
            ):
                yield flow

    def look_up(self, flow: Flow) -> Flow | None:
        self._faults.check("conntrack get")
        return self.find(flow.protocol, flow.original)

    def set_lifetime(self, flow: Flow, seconds: int) -> None:
        self._faults.check("conntrack update")
        if found := self.find(flow.protocol, flow.original):
            self.track(found, seconds)

    def delete(self, flow: Flow) -> bool:
        self._faults.check("conntrack delete")
        found = self.find(flow.protocol, flow.original)
        if found is None or flow.id not in (0, found.id):
            return False
        for direction in (found.original, found.reply):
            self._table.pop((found.protocol, direction), None)
        return True
