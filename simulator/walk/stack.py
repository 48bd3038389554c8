"""What a journey asks of a node."""

from typing import Protocol

from simulator.walk.host import Host
from simulator.walk.packet import Packet


class Stack(Protocol):
    """A node's IP stack, whatever its system.

    Each method returns the interface that the packet leaves by, or None if it is for one of the
    node's own sockets. A packet that a tunnel wraps or unwraps keeps its `mark`.
    """

    @property
    def host(self) -> Host: ...

    def send(self, packet: Packet, mark: int = 0) -> str: ...

    def receive(self, packet: Packet, interface: str, mark: int = 0) -> str | None: ...

    def loop_back(self, packet: Packet) -> str | None: ...
