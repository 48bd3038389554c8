"""Notices other programs' changes to a table, from the kernel's notifications."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from proxy.kernel.netlink import (
    NETLINK_NETFILTER,
    Message,
    NetlinkSocket,
    attribute_map,
    netfilter_header,
    read_string,
)
from proxy.kernel.nftables.api import TableId
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.codes import Msg

_NFTABLES_GROUP = 7
_SO_RCVBUFFORCE = 33
_BUFFER_SIZE = 4 << 20


class Watch:
    def __init__(self, monitor: "Monitor", table: TableId) -> None:
        self.table = table
        self.is_touched = False
        self._monitor = monitor

    def was_touched(self) -> bool:
        self._monitor.catch_up()
        was_touched, self.is_touched = self.is_touched, False
        return was_touched


class Monitor:
    def __init__(self, writer: NetlinkSocket) -> None:
        self._writer = writer
        self._watches: list[Watch] = []
        self._listener = NetlinkSocket(NETLINK_NETFILTER)
        self._listener.set_membership(_NFTABLES_GROUP, True)
        # In a user namespace the default must do; it only means checking more often.
        with suppress(PermissionError):
            self._listener.socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_SIZE)
        # Every commit up to this generation is accounted for. Unknown until it is first needed.
        self._heard: int | None = None

    def watch(self, table: TableId) -> Watch:
        self.catch_up()
        self._watches.append(Watch(self, table))
        return self._watches[-1]

    def catch_up(self) -> None:
        try:
            for notification in self._listener.queued():
                if notification.type == Msg.NEW_GENERATION:
                    self._heard = _generation_in(notification.payload)
                elif notification.sender != self._writer.port_id:
                    self._note(notification)
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            self._suspect_all()
            self._heard = None
            # The backlog says nothing new, and until it is gone further losses go unreported.
            with suppress(OSError):
                for _ in self._listener.queued():
                    pass

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """For one large commit. A listener makes the kernel allocate a page for each element.

        Every commit raises the generation by one, which shows whether another slipped in. The
        count starts from the last that was heard of, since the kernel raises it before it notifies.
        """
        self.catch_up()
        expected = self._heard or self._generation()
        self._listener.set_membership(_NFTABLES_GROUP, False)
        try:
            yield
            expected += 1
        finally:
            self._listener.set_membership(_NFTABLES_GROUP, True)
            self._heard = self._generation()
            if self._heard != expected:
                self._suspect_all()

    def _generation(self) -> int:
        (reply,) = self._writer.request(Msg.GET_GENERATION, netfilter_header(0))
        return _generation_in(reply)

    def _note(self, notification: Message) -> None:
        family = notification.payload[0]
        name = read_string(attribute_map(notification.payload, 4).get(codes.TABLE, b""))
        for watch in self._watches:
            if (codes.FAMILIES[watch.table.family], watch.table.name) == (family, name):
                watch.is_touched = True

    def _suspect_all(self) -> None:
        for watch in self._watches:
            watch.is_touched = True


def _generation_in(payload: bytes) -> int:
    return int.from_bytes(attribute_map(payload, 4)[codes.GENERATION_ID])
