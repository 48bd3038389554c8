"""Connection tracking on one node."""

from __future__ import annotations

import zlib
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from fakes.kernel import FakeKernel
from proxy.kernel.conntrack.api import Direction, Flow
from proxy.kernel.nftables.rules import CT_STATES, CT_STATUSES
from proxy.net import Address, Transport
from simulator.model.outcome import Header

if TYPE_CHECKING:
    from simulator.walk.packet import Packet

NEW = CT_STATES["new"]
ESTABLISHED = CT_STATES["established"]
_INVALID = CT_STATES["invalid"]
_FIRST_NAT_PORT = 1024
_NAT_PORTS = 65536 - _FIRST_NAT_PORT


class Connection(Struct, gc=False):
    protocol: Transport
    original: Header
    # What a reply looks like on arrival. NAT is the difference between the two.
    reply: Header
    mark: int = 0
    has_dnat: bool = False
    has_snat: bool = False
    # Whether each side's NAT is settled, if only as none.
    is_destination_bound: bool = False
    is_source_bound: bool = False
    has_seen_reply: bool = False
    is_confirmed: bool = False
    is_renewed: bool = False
    # How the kernel lists it, once a branch that holds it has been committed.
    flow: Flow | None = None

    @property
    def status(self) -> int:
        """As the bits of CT_STATUSES."""
        return (
            CT_STATUSES["seen-reply"] * self.has_seen_reply
            | CT_STATUSES["confirmed"] * self.is_confirmed
            | CT_STATUSES["snat"] * self.has_snat
            | CT_STATUSES["dnat"] * self.has_dnat
        )

    def expect_replies_from(self, address: Address, port: int) -> None:
        if not self.is_confirmed:
            self.reply = Header(address, port, *self.reply[2:])

    def bind_destination(self, address: Address, port: int | None) -> None:
        before = self.reply
        self.expect_replies_from(address, port or before.source_port)
        self.has_dnat = self.reply != before
        self.is_destination_bound = True


class Flows:
    def __init__(self, kernel: FakeKernel) -> None:
        self._kernel = kernel
        # Each connection is here twice: by its original header and by its reply's. The kernel's
        # own table, which knows less about each, decides which are still alive.
        self._table: dict[tuple[Transport, Header], Connection] = {}

    def track(self, packet: Packet) -> None:
        """Conntrack's handler. A packet that comes round again keeps what it has."""
        if packet.ct_state != _INVALID:
            return
        header = packet.header
        connection = self._find(packet, header)
        if connection is None:
            if packet.is_opening:
                packet.connection = Connection(packet.protocol, header, header.reversed())
                packet.ct_state = NEW
            return
        if connection.flow is not None:
            connection = copy(connection)
            connection.flow, connection.is_renewed = None, True
            packet.branch.unanswered += not connection.has_seen_reply
            self._store(packet, connection)
        packet.is_returning = header != connection.original
        if packet.is_returning and not connection.has_seen_reply:
            connection.has_seen_reply = True
            packet.branch.unanswered -= 1
        if connection.has_seen_reply or packet.is_opening:
            packet.connection = connection
            packet.ct_state = ESTABLISHED if connection.has_seen_reply else NEW

    def confirm(self, packet: Packet) -> None:
        """A flow is entered only once its first packet has got past every rule."""
        connection = packet.connection
        if connection is not None and not connection.is_confirmed:
            connection.is_confirmed = True
            packet.branch.unanswered += 1
            self._store(packet, connection)

    def bind_source(
        self,
        packet: Packet,
        connection: Connection,
        address: Address,
        port: int | None = None,
        random_port: bool = False,
    ) -> None:
        """Settle source NAT, moving to another port if replies would be mistaken for others'."""
        before = connection.reply
        port = port or before.destination_port
        if random_port:
            port = _FIRST_NAT_PORT + zlib.crc32(before.destination, port) % _NAT_PORTS
        reply = Header(before.source, before.source_port, address, port)
        for offset in range(_NAT_PORTS):
            if self._find(packet, reply) is None:
                break
            reply = reply._replace(destination_port=_FIRST_NAT_PORT + (port + offset) % _NAT_PORTS)
        else:
            packet.drop("every source port is taken")
        connection.reply = reply
        connection.has_snat = reply != before
        connection.is_source_bound = True

    def _find(self, packet: Packet, header: Header) -> Connection | None:
        connection = packet.branch.read(self._table, (packet.protocol, header))
        if connection is None or connection.flow is None:
            return connection
        is_live = (
            self._kernel.conntrack.find(packet.protocol, Direction(*header)) is connection.flow
        )
        return connection if is_live else None

    def _store(self, packet: Packet, connection: Connection) -> None:
        branch = packet.branch
        branch.write(self._table, (connection.protocol, connection.original), connection)
        branch.write(self._table, (connection.protocol, connection.reply), connection)
        branch.on_commit(partial(self._commit, connection))

    def _commit(self, connection: Connection) -> None:
        timeout = "tcp_timeout_established"
        if connection.protocol is Transport.UDP:
            is_stream = connection.is_renewed and connection.has_seen_reply
            timeout = "udp_timeout_stream" if is_stream else "udp_timeout"
        seconds = self._kernel.sysctls.read(f"net.netfilter.nf_conntrack_{timeout}")
        original, reply = Direction(*connection.original), Direction(*connection.reply)
        connection.flow = Flow(connection.protocol, original, reply)
        self._kernel.conntrack.track(connection.flow, seconds)
