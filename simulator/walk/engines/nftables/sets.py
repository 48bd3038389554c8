"""Looks keys up in one table's sets and maps, and lets rules fill the dynamic ones."""

import sys
from collections.abc import Callable
from math import inf
from typing import Any, TypeAlias

from fakes.kernel import FakeKernel
from proxy.kernel.nftables.api import Span, Table, TableId
from proxy.kernel.nftables.rules import padded, parts_of, type_of
from simulator.walk.packet import Packet

# Gives an element's data, which is None or a comment in a plain set, or else MISSING.
Lookup: TypeAlias = Callable[[Packet, bytes], Any]
MISSING = object()


class Sets:
    def __init__(self, kernel: FakeKernel, table_id: TableId, table: Table) -> None:
        self._table = table
        self._clock = kernel.clock
        self._dynamic = {
            name: kernel.nftables.dynamic.setdefault((table_id, name), {})
            for name, spec in table.sets.items()
            if spec.is_dynamic
        }
        self._packets = {
            name: kernel.nftables.packets.setdefault((table_id, name), {})
            for name, spec in table.sets.items()
            if spec.counts_packets
        }

    def is_known(self, name: str) -> bool:
        return name in self._table.sets and self._table.sets[name].key is not None

    def is_dynamic(self, name: str) -> bool:
        return name in self._dynamic

    def is_empty(self, name: str) -> bool:
        return not self.is_dynamic(name) and not self._table.elements[name]

    def lookup(self, name: str) -> Lookup:
        if self.is_dynamic(name):
            return lambda packet, key: self._recall(name, packet, key)
        if self._table.sets[name].has_intervals:
            return self._interval_lookup(name)
        get = self._table.elements[name].get
        return lambda packet, key: get(key, MISSING)

    def update(self, name: str, packet: Packet, key: bytes, data: bytes | None, ms: int) -> bool:
        """False if the set is full."""
        elements, now, size = self._dynamic[name], self._clock.now, self._table.sets[name].size
        held = self._recall(name, packet, key)
        if held is not MISSING:
            data = held
        elif 0 < size <= len(elements) and size <= sum(end > now for _, end in elements.values()):
            return False
        packet.branch.write(elements, key, (data, now + ms / 1000 if ms else inf))
        if (packets := self._packets.get(name)) is not None:
            before = 0 if held is MISSING else packet.branch.read(packets, key) or 0
            packet.branch.write(packets, key, before + 1)
        return True

    def delete(self, name: str, packet: Packet, key: bytes) -> None:
        packet.branch.write(self._dynamic[name], key, None)

    def _recall(self, name: str, packet: Packet, key: bytes) -> Any:
        held = packet.branch.read(self._dynamic[name], key)
        return held[0] if held and held[1] > self._clock.now else MISSING

    def _interval_lookup(self, name: str) -> Lookup:
        example = self._table.sets[name].key
        assert example is not None
        parts, offset = [], 0
        for data_type in map(type_of, parts_of(example)):
            # Bytes compare as numbers do only when the most significant comes first.
            is_reversed = data_type.in_host_order and sys.byteorder == "little"
            end = offset + data_type.size
            backwards = slice(end - 1, offset - 1 if offset else None, -1)
            parts.append(backwards if is_reversed else slice(offset, end))
            offset += padded(data_type.size)
        # Most spans fix their first part, and filing them under it keeps a lookup short.
        spans: dict[bytes | None, list[tuple[Span, Any]]] = {None: []}
        for key, data in self._table.elements[name].items():
            span = key if isinstance(key, Span) else Span(key, key)
            head = span.first[parts[0]]
            spans.setdefault(head if head == span.last[parts[0]] else None, []).append((span, data))

        def lookup(packet: Packet, key: bytes) -> Any:
            for (first, last), data in spans.get(key[parts[0]], []) + spans[None]:
                if all(first[part] <= key[part] <= last[part] for part in parts):
                    return data
            return MISSING

        return lookup
