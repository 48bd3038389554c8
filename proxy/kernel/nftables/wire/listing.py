"""Reads one table out of the kernel."""

import errno
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from proxy.kernel.netlink import (
    DumpInterruptedError,
    NetlinkSocket,
    attribute_map,
    netfilter_header,
    read_string,
    string,
)
from proxy.kernel.nftables.api import (
    Attachment,
    Chain,
    Elements,
    Expiring,
    Hook,
    SetSpec,
    Table,
    TableId,
)
from proxy.kernel.nftables.rules import Field, InSet, Rule, VerdictKind, VerdictMap
from proxy.kernel.nftables.wire import codes
from proxy.kernel.nftables.wire.codes import Msg
from proxy.kernel.nftables.wire.decompile import decompile_rule
from proxy.kernel.nftables.wire.elements import read_element_list, read_expiring_list
from proxy.kernel.nftables.wire.ranges import read_ranges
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

    def read(
        self, elements_of: Container[str] | None, roughly: bool, as_nft_wrote: bool = False
    ) -> Table | None:
        try:
            (reply,) = self._netlink.request(Msg.GET_TABLE, self._address)
        except OSError as error:
            if error.errno == errno.ENOENT:
                return None
            raise
        flags = _number(attribute_map(reply, _HEADER_SIZE), codes.TABLE_FLAGS)
        chains = self._chains()
        sets = self._sets_as_used(chains.values()) if as_nft_wrote else self._sets()
        table = Table(chains, sets, {}, bool(flags & codes.TABLE_DORMANT))
        for name, spec in table.sets.items():
            table.elements[name] = {}
            if not spec.is_dynamic and (elements_of is None or name in elements_of):
                # Whoever deleted a set since it was listed has been seen by the watch.
                with suppress(FileNotFoundError):
                    table.elements[name] = self._elements(name, spec, roughly)
        return table

    def expiring(self, name: str) -> dict[bytes, Expiring]:
        return dict(pair for each in self._element_lists(name) for pair in read_expiring_list(each))

    def _dump(self, kind: Msg, selector: bytes = b"") -> Iterator[dict[int, bytes]]:
        """A commit to any table interrupts a dump, so on a busy node none would end undisturbed.

        Only a commit to this table matters, and a watch reports those.
        """
        ours = self._address[_HEADER_SIZE:]
        with suppress(DumpInterruptedError):
            for payload in self._netlink.dump(kind, self._address + selector):
                # The kernel lists every table's chains, whichever it is asked for.
                if payload.startswith(ours, _HEADER_SIZE):
                    yield attribute_map(payload, _HEADER_SIZE)

    def _chains(self) -> dict[str, Chain]:
        rules = defaultdict(list)
        for found in self._dump(Msg.GET_RULE):
            statements = decompile_rule(found.get(codes.RULE_EXPRESSIONS, b""), self._id.family)
            comment = read_comment(found.get(codes.RULE_USERDATA, b""))
            rules[read_string(found[codes.RULE_CHAIN])].append(Rule(statements, comment))
        return {
            name: Chain(tuple(rules[name]), _hook(found))
            for name, found in self._chain_headers(expected=rules).items()
            if not _number(found, codes.CHAIN_FLAGS) & codes.CHAIN_IS_ANONYMOUS
        }

    def _chain_headers(self, expected: Iterable[str]) -> dict[str, dict[int, bytes]]:
        """The dump resumes by position among all tables' chains. When another table loses one
        meanwhile, it skips one of ours, which is then asked for by name.
        """
        headers = {read_string(each[codes.CHAIN_NAME]): each for each in self._dump(Msg.GET_CHAIN)}
        for name in set(expected) - headers.keys():
            with suppress(FileNotFoundError):
                question = self._address + string(codes.CHAIN_NAME, name)
                (reply,) = self._netlink.request(Msg.GET_CHAIN, question)
                headers[name] = attribute_map(reply, _HEADER_SIZE)
        return headers

    def _sets(self) -> dict[str, SetSpec]:
        return {
            read_string(found[codes.SET_NAME]): _set_spec(found)
            for found in self._dump(Msg.GET_SET)
            if not _number(found, codes.SET_FLAGS) & codes.SET_IS_ANONYMOUS
        }

    def _sets_as_used(self, chains: Iterable[Chain]) -> dict[str, SetSpec]:
        """The anonymous ones too. nft may leave no note of a key, but the rules look one up."""
        keys = {
            each.set if isinstance(each, InSet) else each.map: each.key
            for chain in chains
            for rule in chain.rules
            for each in rule.statements
            if isinstance(each, InSet | VerdictMap)
        }
        sets = {}
        for found in self._dump(Msg.GET_SET):
            name, spec = read_string(found[codes.SET_NAME]), _set_spec(found)
            if name in keys:
                sets[name] = replace(spec, key=keys[name])
            # A map of values is used within a statement, and any other set not at all.
            elif spec.key or (codes.SET_DATA_TYPE in found and not spec.holds_verdicts):
                sets[name] = spec
        return sets

    def _elements(self, name: str, spec: SetSpec, roughly: bool) -> Elements:
        """The kernel resizes a hash set in the background, for a while after a large commit.

        A dump resumes by position, so one that meets the resize gives some elements twice in
        place of others, and the kernel doesn't flag it.
        """
        if spec.has_intervals and isinstance(spec.key, Field):
            return read_ranges(self._element_lists(name))
        for attempt in range(_ATTEMPTS):
            elements: Elements = {}
            listed = sum(read_element_list(each, elements) for each in self._element_lists(name))
            if roughly or listed == len(elements):
                return elements
            time.sleep(attempt * _RESIZE_SECONDS)
        raise DumpInterruptedError(f"set {name} kept changing while it was being read")

    def _element_lists(self, name: str) -> Iterator[bytes]:
        for found in self._dump(Msg.GET_ELEMENTS, string(codes.SET_NAME, name)):
            yield found.get(codes.ELEMENT_LIST, b"")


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
        counts_packets=b"counter" in found.get(codes.SET_EXPRESSION, b""),
    )
