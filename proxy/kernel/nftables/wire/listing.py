"""Reads one table out of the kernel."""

import errno
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from proxy.kernel.netlink import (
    DumpInterruptedError,
    NetlinkSocket,
    attribute_map,
    netfilter_header,
    read_string,
    string,
)
from proxy.kernel.nftables.api import Attachment, Chain, Elements, Hook, SetSpec, Table, TableId
from proxy.kernel.nftables.rules import Rule, VerdictKind
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.codes import Msg
from proxy.kernel.nftables.wire.decompile import decompile_rule
from proxy.kernel.nftables.wire.elements import read_element_list
from proxy.kernel.nftables.wire.userdata import read_comment, read_types

_ATTEMPTS = 10
_HEADER_SIZE = 4
_RESIZE_SECONDS = 0.02


def address_table(table: TableId) -> bytes:
    """How every message about a table begins."""
    return netfilter_header(codes.FAMILIES[table.family]) + string(codes.TABLE, table.name)


class Listing:
    def __init__(self, netlink: NetlinkSocket, table: TableId) -> None:
        self._netlink = netlink
        self._id = table
        self._address = address_table(table)

    def read(self, elements_of: Collection[str] | None, roughly: bool) -> Table | None:
        try:
            (reply,) = self._netlink.request(Msg.GET_TABLE, self._address)
        except OSError as error:
            if error.errno == errno.ENOENT:
                return None
            raise
        flags = _number(attribute_map(reply, _HEADER_SIZE), codes.TABLE_FLAGS)
        table = Table(self._chains(), self._sets(), {}, bool(flags & codes.TABLE_DORMANT))
        read_elements = self._some_elements if roughly else self._elements
        for name, spec in table.sets.items():
            is_wanted = not spec.is_dynamic and (elements_of is None or name in elements_of)
            table.elements[name] = read_elements(name) if is_wanted else {}
        return table

    def _objects(self, kind: Msg) -> list[dict[int, bytes]]:
        for _ in range(_ATTEMPTS - 1):
            with suppress(DumpInterruptedError):
                return list(self._dump(kind))
        return list(self._dump(kind))

    def _dump(self, kind: Msg, selector: bytes = b"") -> Iterator[dict[int, bytes]]:
        for payload in self._netlink.dump(kind, self._address + selector):
            attributes = attribute_map(payload, _HEADER_SIZE)
            # The kernel lists every table's chains, whichever it is asked for.
            if read_string(attributes[codes.TABLE]) == self._id.name:
                yield attributes

    def _chains(self) -> dict[str, Chain]:
        rules = defaultdict(list)
        for found in self._objects(Msg.GET_RULE):
            statements = decompile_rule(found.get(codes.RULE_EXPRESSIONS, b""), self._id.family)
            comment = read_comment(found.get(codes.RULE_USERDATA, b""))
            rules[read_string(found[codes.RULE_CHAIN])].append(Rule(statements, comment))
        return {
            (name := read_string(found[codes.CHAIN_NAME])): Chain(tuple(rules[name]), _hook(found))
            for found in self._objects(Msg.GET_CHAIN)
            if not _number(found, codes.CHAIN_FLAGS) & codes.CHAIN_IS_ANONYMOUS
        }

    def _sets(self) -> dict[str, SetSpec]:
        return {
            read_string(found[codes.SET_NAME]): _set_spec(found)
            for found in self._objects(Msg.GET_SET)
            if not _number(found, codes.SET_FLAGS) & codes.SET_IS_ANONYMOUS
        }

    def _elements(self, name: str) -> Elements:
        """The kernel resizes a hash set in the background, for a while after a large commit.

        A dump resumes by position, so one that meets the resize gives some elements twice in
        place of others, and the kernel doesn't flag it.
        """
        for attempt in range(_ATTEMPTS):
            elements, listed = self._list_elements(name)
            if listed == len(elements):
                return elements
            time.sleep(attempt * _RESIZE_SECONDS)
        raise DumpInterruptedError(f"set {name} kept changing while it was being read")

    def _some_elements(self, name: str) -> Elements:
        try:
            return self._list_elements(name)[0]
        except FileNotFoundError:
            return {}  # The set has gone since it was listed.

    def _list_elements(self, name: str) -> tuple[Elements, int]:
        elements: Elements = {}
        listed = 0
        # A commit to any table interrupts this, so on a busy node a large set could never be read
        # undisturbed. Only a commit to this table matters, and a watch reports those.
        with suppress(DumpInterruptedError):
            for found in self._dump(Msg.GET_ELEMENTS, string(codes.SET_NAME, name)):
                listed += read_element_list(found.get(codes.ELEMENT_LIST, b""), elements)
        return elements, listed


def _number(attributes: dict[int, bytes], kind: int) -> int:
    return int.from_bytes(attributes.get(kind, b""))


def _hook(chain: dict[int, bytes]) -> Attachment | None:
    if codes.CHAIN_HOOK not in chain:
        return None
    hook = attribute_map(chain[codes.CHAIN_HOOK])
    return Attachment(
        read_string(chain[codes.CHAIN_TYPE]),
        Hook(_number(hook, codes.HOOK_NUMBER)),
        int.from_bytes(hook[codes.HOOK_PRIORITY], signed=True),
        VerdictKind(_number(chain, codes.CHAIN_POLICY)),
    )


def _set_spec(found: dict[int, bytes]) -> SetSpec:
    flags = _number(found, codes.SET_FLAGS)
    key, data = read_types(found.get(codes.SET_USERDATA, b""))
    return SetSpec(
        key,
        data,
        holds_verdicts=_number(found, codes.SET_DATA_TYPE) == codes.VERDICT_TYPE,
        has_intervals=bool(flags & codes.SET_HAS_INTERVALS),
        is_dynamic=bool(flags & codes.SET_IS_DYNAMIC),
        size=_number(attribute_map(found.get(codes.SET_DESCRIPTION, b"")), codes.DESCRIPTION_SIZE),
    )
