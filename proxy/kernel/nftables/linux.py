"""nf_tables in the running kernel, over netlink. The `nft` program is not needed."""

import errno
import os
from collections.abc import Container, Iterable

from proxy.kernel.netlink import ERROR, NETLINK_NETFILTER, NetlinkSocket
from proxy.kernel.nftables.api import (
    Expiring,
    Operation,
    Table,
    TableId,
    TableWatch,
)
from proxy.kernel.nftables.monitor import Monitor
from proxy.kernel.nftables.wire.batch import encode_batch
from proxy.kernel.nftables.wire.listing import Listing

_LARGE_BATCH_SIZE = 16 << 10


class LinuxNftables:
    def __init__(self) -> None:
        self._netlink = NetlinkSocket(NETLINK_NETFILTER)
        self._monitor: Monitor | None = None

    def commit(self, table: TableId, operations: Iterable[Operation]) -> None:
        batch, subjects = encode_batch(table, operations, self._netlink)
        if self._monitor is None:
            self._send(batch, subjects)
        elif len(batch) > _LARGE_BATCH_SIZE:
            with self._monitor.looking_away():
                self._send(batch, subjects)
        else:
            self._send(batch, subjects)
            # Left to pile up, our own notifications would crowd out those of others.
            self._monitor.catch_up()

    def read(
        self, table: TableId, elements_of: Container[str] | None = None, *, roughly: bool = False
    ) -> Table | None:
        return Listing(self._netlink, table).read(elements_of, roughly)

    def read_anyones(self, table: TableId) -> Table | None:
        """Roughly, and with the sets that only nft makes. It is for reading, not for mending."""
        return Listing(self._netlink, table).read(None, roughly=True, as_nft_wrote=True)

    def read_expiring(self, table: TableId, name: str) -> dict[bytes, Expiring]:
        return Listing(self._netlink, table).expiring(name)

    def watch(self, table: TableId) -> TableWatch:
        self._monitor = self._monitor or Monitor(self._netlink)
        return self._monitor.watch(table)

    def _send(self, batch: bytearray, subjects: dict[int, str]) -> None:
        # No acknowledgements are asked for: once the send returns, silence means success.
        self._netlink.send(batch)
        try:
            replies = list(self._netlink.queued())
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            # There were too many errors to hold, but the first, which matters, is still there.
            if not (replies := list(self._netlink.queued())):
                raise
        for reply in replies:
            if reply.type == ERROR and reply.errno and reply.sequence in subjects:
                subject = subjects[reply.sequence]
                raise OSError(
                    reply.errno, f"nftables refused {subject}: {os.strerror(reply.errno)}"
                )
