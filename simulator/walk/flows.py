"""Connection tracking on one node."""

import zlib
from functools import partial

from msgspec import Struct

from fakes.kernel import FakeKernel
from proxy.kernel.conntrack.api import Direction, Flow
from proxy.kernel.nftables.rules import CT_STATUSES
from proxy.net import Address, Transport
from simulator.model.outcome import Header
from simulator.walk.branch import Branch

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

    def bind_source(
        self,
        branch: Branch,
        connection: Connection,
        address: Address,
        port: int | None = None,
        random_port: bool = False,
    ) -> bool:
        """Settle source NAT, on a port whose replies can't be mistaken, if one is left."""
        before = connection.reply
        port = port or before.destination_port
        if random_port:
            port = _FIRST_NAT_PORT + zlib.crc32(before.destination, port) % _NAT_PORTS
        reply = Header(before.source, before.source_port, address, port)
        for offset in range(_NAT_PORTS):
            if self.find(branch, connection.protocol, reply) is None:
                break
            reply = reply._replace(destination_port=_FIRST_NAT_PORT + (port + offset) % _NAT_PORTS)
        else:
            return False
        connection.reply = reply
        connection.has_snat = reply != before
        connection.is_source_bound = True
        return True

    def find(self, branch: Branch, protocol: Transport, header: Header) -> Connection | None:
        connection = branch.read(self._table, (protocol, header))
        if connection is None or connection.flow is None:
            return connection
        is_live = self._kernel.conntrack.find(protocol, Direction(*header)) is connection.flow
        return connection if is_live else None

    def store(self, branch: Branch, connection: Connection) -> None:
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
        is_opening = connection.protocol is Transport.TCP and not connection.has_seen_reply
        connection.flow = Flow(connection.protocol, original, reply, is_opening=is_opening)
        self._kernel.conntrack.track(connection.flow, seconds)
