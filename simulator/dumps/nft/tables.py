"""Loads listed tables into the fake nftables."""

import re
from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from fakes.quotes import Quote
from proxy.kernel.nftables.api import Attachment, Chain, Hook, SetSpec, Span, Table, TableId
from proxy.kernel.nftables.rules import (
    DataType,
    Dnat,
    Masquerade,
    Operand,
    Rule,
    Verdict,
    VerdictKind,
    VerdictMap,
)
from proxy.net import Family
from simulator.dumps.lines import Line, error_at
from simulator.dumps.nft.expressions import Expressions
from simulator.dumps.nft.listing import ListedChain, ListedSet, ListedTable
from simulator.dumps.nft.rules import read_rule
from simulator.dumps.nft.scope import MissingError, Scope, example_of, held, types_of
from simulator.dumps.nft.shortcuts import read_endpoint_rule
from simulator.dumps.nft.values import Element, duration_ms, read_elements
from simulator.dumps.nft.words import NotModelled, Words
from simulator.dumps.paths import Calls, check_calls
from simulator.model.cluster import InputError
from simulator.walk.engines.nftables import foreign

FAMILIES = {"ip": [Family.IPV4], "ip6": [Family.IPV6], "inet": list(Family)}

_TYPES = {data_type.text: data_type for data_type in DataType}
_PRIORITIES = dict(raw=-300, mangle=-150, dstnat=-100, filter=0, security=50, srcnat=100)  # noqa: C408
_ATTACHMENT = re.compile(
    r"type (filter|nat|route) hook (\w+) .*?priority (-?\w{1,10})(?: ([+-]) (\d{1,10}))? ?;"
    r"(?: policy (accept|drop) ?;)?"
)
_TRANSLATIONS = (Dnat, Masquerade, foreign.Translate)
# Upstream's chains, such as service-ULMVA6XW-shop/cart/tcp/grpc.
_SERVICE_CHAIN = re.compile(r"[a-z]+-[A-Z2-7]{8}-([^/]+/[^/]+)/[a-z]+/([^_/]*)")


def ids_of(listed: ListedTable) -> list[TableId]:
    """An `inet` table becomes one of each family, and one that isn't IP's becomes none."""
    name = f"inet {listed.name}" if listed.family == "inet" else listed.name
    return [TableId(family, name) for family in FAMILIES.get(listed.family, ())]


def load_table(listed: ListedTable, kernel: FakeKernel) -> None:
    for table_id in ids_of(listed):
        _TableLoader(listed, table_id, kernel).load()


def service_port_of(chain: str) -> str:
    """The one that upstream has named a chain after, if any, as "namespace/name:port"."""
    named = _SERVICE_CHAIN.match(chain)
    return f"{named[1]}:{named[2]}".rstrip(":") if named else ""


def is_walked(attachment: Line) -> bool:
    return not re.search(r" hook (in|e)gress ", attachment.text)


class _TableLoader:
    def __init__(self, listed: ListedTable, table_id: TableId, kernel: FakeKernel) -> None:
        self._listed = listed
        self._id = table_id
        self._kernel = kernel
        self._table = Table(is_dormant=listed.is_dormant)
        self._scope = Scope(table_id.family, self._table)
        self._elements: dict[str, list[Element]] = {}

    def load(self) -> None:
        for name, listed_set in self._listed.sets.items():
            self._load_set(name, listed_set)
        for name, listed_chain in self._listed.chains.items():
            self._load_chain(name, listed_chain)
        for name, listed_set in self._listed.sets.items():
            # The JSON of older versions leaves the flag out.
            if name in self._scope.changed_sets or "dynamic" in _flags(listed_set):
                self._make_dynamic(name)
        self._check_paths()
        self._kernel.nftables.tables[self._id] = self._table

    def _load_set(self, name: str, listed: ListedSet) -> None:
        try:
            spec = _spec(listed)
            elements = list(_read_elements(listed, spec))
            if timeout := listed.attributes.get("timeout"):
                self._scope.timeouts_ms[name] = duration_ms(timeout)
        except NotModelled:
            spec, elements = SetSpec(None), []
        except InputError:
            raise
        except ValueError as error:
            raise error_at(listed.origin, f"set {name}: {error}") from None
        if any(isinstance(element.key, Span) for element in elements):
            spec = replace(spec, has_intervals=True)
        self._table.sets[name], self._elements[name] = spec, elements
        self._table.elements[name] = held(elements, spec.has_intervals)

    def _make_dynamic(self, name: str) -> None:
        spec, now = self._table.sets[name], self._kernel.clock.now
        if spec.key is None or spec.has_intervals or spec.holds_verdicts:
            return
        self._table.sets[name], self._table.elements[name] = replace(spec, is_dynamic=True), {}
        self._kernel.nftables.dynamic[self._id, name] = {
            key: (data if isinstance(data, bytes) else None, now + ms / 1000 if ms else inf)
            for key, data, ms in self._elements[name]
            if isinstance(key, bytes)
        }

    def _load_chain(self, name: str, listed: ListedChain) -> None:
        base = listed.attachment
        attachment = _attachment(base) if base and is_walked(base) else None
        self._table.chains[name] = Chain(tuple(map(self._rule, listed.rules)), attachment)
        subject = service_port_of(name)
        quotes = [Quote(text, origin, subject) for text, origin in listed.rules]
        self._kernel.nftables.quotes[self._id, name] = quotes

    def _rule(self, line: Line) -> Rule:
        if rule := read_endpoint_rule(line.text, self._id.family):
            return rule
        self._scope.origin = line.origin
        try:
            return read_rule(line.text, self._scope)
        except MissingError as error:
            raise error_at(line.origin, f"the dump is truncated: it has no {error}") from None
        except ValueError as error:
            raise error_at(line.origin, str(error)) from None

    def _check_paths(self) -> None:
        calls = self._calls_by_maps()
        translations = {}
        for name, chain in self._table.chains.items():
            callees = calls[name] = []
            for rule, (_, origin) in zip(chain.rules, self._listed.chains[name].rules, strict=True):
                for statement in rule.statements:
                    if isinstance(statement, Verdict) and statement.chain:
                        callees.append((statement.chain, origin))
                    elif isinstance(statement, VerdictMap):
                        callees.append((f"@{statement.map}", origin))
                    elif isinstance(statement, _TRANSLATIONS):
                        translations[name] = origin
        bases = {name: each.attachment for name, each in self._table.chains.items()}
        filters = [name for name, base in bases.items() if base and base.type != "nat"]
        for name in check_calls(calls, filters) & translations.keys():
            raise error_at(translations[name], "only a chain of type nat may lead to NAT")

    def _calls_by_maps(self) -> Calls:
        """A verdict map counts as a chain, so that many rules may share a large one."""
        calls: Calls = {}
        for name, spec in self._table.sets.items():
            if spec.holds_verdicts:
                listed, verdicts = self._listed.sets.get(name), self._table.elements[name].values()
                origin = listed.origin if listed else self._scope.origins[name]
                chains = (each.chain for each in verdicts if isinstance(each, Verdict))
                calls[f"@{name}"] = [(chain, origin) for chain in chains if chain]
        return calls


def _flags(listed: ListedSet) -> str:
    return listed.attributes.get("flags", "")


def _spec(listed: ListedSet) -> SetSpec:
    attributes = listed.attributes
    if "type" not in attributes and "typeof" not in attributes:
        raise ValueError("it has no type")
    key, _, data = (attributes.get("typeof") or attributes.get("type", "")).partition(" : ")
    return SetSpec(
        _example(key),
        _example(data) if data not in ("", "verdict") else None,
        holds_verdicts=data == "verdict",
        has_intervals="interval" in _flags(listed),
        size=int(attributes.get("size", "0")),
    )


def _example(text: str) -> Operand:
    names = text.split(" . ")
    if all(name in _TYPES for name in names):
        return example_of([_TYPES[name] for name in names])
    words = Words(text)
    try:
        example = Expressions(words).key()
    except ValueError:
        raise NotModelled(text) from None
    if words.peek():
        raise NotModelled(text)
    return example


def _read_elements(listed: ListedSet, spec: SetSpec) -> Iterator[Element]:
    assert spec.key is not None
    key_types = types_of(spec.key)
    data_types = () if spec.holds_verdicts else None if spec.data is None else types_of(spec.data)
    for text, origin in listed.elements:
        words = Words(text)
        try:
            yield from read_elements(words, key_types, data_types)
            if words.peek():
                raise ValueError("a brace is out of place")
        except NotModelled:
            raise
        except ValueError as error:
            raise error_at(origin, f"can't read an element: {error}") from None


def _attachment(line: Line) -> Attachment:
    found = _ATTACHMENT.match(" ".join(line.text.split()))
    if not found or found[2].upper() not in Hook.__members__:
        raise error_at(line.origin, "expected: type TYPE hook HOOK priority PRIORITY;")
    kind, hook, base, sign, offset, policy = found.groups()
    if base not in _PRIORITIES and not base.lstrip("-").isdecimal():
        raise error_at(line.origin, f"{base!r} is no priority")
    priority = _PRIORITIES[base] if base in _PRIORITIES else int(base)
    priority += int(sign + offset) if sign else 0
    return Attachment(kind, Hook[hook.upper()], priority, VerdictKind[(policy or "accept").upper()])
