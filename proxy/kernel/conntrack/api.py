"""The flows that the kernel is tracking."""

from collections.abc import Container, Iterator
from typing import NamedTuple, Protocol, TypeAlias

from proxy.net import Address, Family, Transport

# Addresses with their ports. None is any address.
Destinations: TypeAlias = Container[tuple[Address | None, int]]


class Direction(NamedTuple):
    """The addresses and ports that a flow's packets carry one way."""

    source: Address
    source_port: int
    destination: Address
    destination_port: int

    def goes_to(self, address: Address | None, port: int) -> bool:
        """None is any address, and 0 any port."""
        return address in (None, self.destination) and port in (0, self.destination_port)


class Flow(NamedTuple):
    """After DNAT, the reply's source is the endpoint that was chosen."""

    protocol: Transport
    original: Direction
    reply: Direction
    zone: int = 0
    # Tells this flow from a later one with the same addresses; 0 if unknown.
    id: int = 0
    # A TCP flow that has carried nothing but the client's SYN.
    is_opening: bool = False


class Conntrack(Protocol):
    def flows(
        self,
        family: Family,
        protocol: Transport,
        port: int,
        address: Address | None = None,
        only_opening: bool = False,
        among: Destinations | None = None,
    ) -> Iterator[Flow]:
        """Stream the flows first sent to this port (0 for any) and address.

        They may be deleted while the stream is being read. Each call walks the whole table. A flow
        costs least if the port or an IPv4 address rules it out, and little more if `among` does.
        """

    def look_up(self, flow: Flow) -> Flow | None:
        """The flow that has this one's original direction now, whatever its id."""

    def set_lifetime(self, flow: Flow, seconds: int) -> None:
        """Have that flow, if there is one, expire then, unless a packet renews it."""

    def delete(self, flow: Flow) -> bool:
        """Returns False if the flow had already gone."""
