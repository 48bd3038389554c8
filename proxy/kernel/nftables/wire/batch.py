"""A transaction, as the one datagram that the kernel takes it in."""

from collections.abc import Iterable

from proxy.kernel.netlink import NetlinkSocket, message, netfilter_header
from proxy.kernel.nftables.api import AppendRule, Operation, TableId
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.listing import address_table
from proxy.kernel.nftables.wire.operations import requests


def encode_batch(
    table: TableId, operations: Iterable[Operation], sender: NetlinkSocket
) -> tuple[bytearray, dict[int, str]]:
    """The batch, and what each of its sequence numbers stands for. It keeps no operation."""
    address, frame = address_table(table), netfilter_header(0, codes.SUBSYSTEM)
    opening = sender.next_sequence()
    subjects = {opening: "the transaction"}
    batch = bytearray(message(codes.BATCH_BEGIN, 0, opening, frame))
    for operation in operations:
        subject = _describe(operation)
        for kind, attributes, flags in requests(operation, table.family):
            sequence = sender.next_sequence()
            subjects[sequence] = subject
            batch += message(kind, flags, sequence, address + attributes)
    batch += message(codes.BATCH_END, 0, opening, frame)
    return batch, subjects


def _describe(operation: Operation) -> str:
    if isinstance(operation, AppendRule):
        name = operation.chain
    else:
        name = getattr(operation, "set", "") or getattr(operation, "name", "")
    return f"{type(operation).__name__} {name}".rstrip()
