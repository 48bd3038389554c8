"""Reads `ipset save` and `ipset list`."""

import re
from typing import Any

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.kernel.ipset.api import DEFAULT_MAX_ENTRIES, MAX_NAME_LENGTH, Entry, SetSpec, SetType
from proxy.net import Cidr, Family, Transport, family_of, parse_address
from simulator.dumps.lines import Lines

_ENTRY = r"[a-fA-F:]*\d[\da-fA-F.:/-]*(,\S+)?"
_ENTRY_OPTIONS = r"timeout|packets|comment|nomatch|skb\w+"
_LINE = re.compile(rf"create \S+ (hash|bitmap|list):|add \S+ {_ENTRY}($| ({_ENTRY_OPTIONS})\b)")
LISTING_START = r"Name: \S+$"
_FIELD = re.compile(r"(Type|Revision|Header|Size in memory|References|Number of entries): (.*)")
_MEMBER = re.compile(rf"{_ENTRY}($| ({_ENTRY_OPTIONS})\b)")
_PROTOCOLS = {name: each for each in Transport for name in (each.label, str(each.value))}
_TYPES = {kind.value: kind for kind in SetType}
_LIST = "list:set"
# They change what an entry stands for.
_UNMODELLED_OPTIONS = {"netmask", "bitmask", "nomatch"}


class SetReader:
    """A set that the fake can't hold keeps its type as plain text, which the walk can't search."""

    def __init__(self, kernel: FakeKernel) -> None:
        self._kernel = kernel
        self._specs: dict[str, SetSpec] = {}
        self._entries: dict[str, list[Entry]] = {}

    def claims(self, line: str) -> bool:
        """Prose may start with "add" too, so the line must name a set or have an entry's shape."""
        verb, _, rest = line.partition(" ")
        if verb != "add":
            return bool(_LINE.match(line))
        name, _, entry = rest.partition(" ")
        is_cut_name = bool(name) and not entry and any(s.startswith(name) for s in self._specs)
        return name in self._specs or is_cut_name or bool(_LINE.match(line))

    def read(self, line: str, lines: Lines) -> None:
        words = line.partition(" comment ")[0].split()
        if len(words) < 3:
            raise lines.malformed("expected: add SET ENTRY")
        verb, name, subject, *options = words
        if verb == "create":
            self._create(name, subject, line.split(), lines)
            return
        if name not in self._specs:
            raise lines.truncated(f"no line above creates ipset {name[:40]}")
        spec = self._specs[name]
        if spec.type == _LIST:
            self._kernel.ipsets.members[name].append(subject)
        elif "nomatch" in options:
            self._specs[name] = replace(spec, type=f"{spec.type} with nomatch")
        elif isinstance(spec.type, SetType):
            try:
                self._entries[name] += _entries(subject, spec.type, spec.family)
            except ValueError:
                raise lines.malformed(f"{subject[:80]!r} is no entry of a {spec.type}") from None

    def read_listing(self, line: str, lines: Lines) -> None:
        """A set that `-terse` lists without its members stays unknown."""
        name, fields = line.removeprefix("Name: "), {}
        while field := _FIELD.fullmatch(lines.peek()):
            fields[field[1]] = field[2]
            next(lines)
        if "Type" not in fields or lines.peek() != "Members:":
            return
        next(lines)
        self.read(f"create {name} {fields['Type']} {fields.get('Header', '')}", lines)
        is_member = re.compile(r"[\w.:-]+$").match if fields["Type"] == _LIST else _MEMBER.match
        count = 0
        while is_member(lines.peek()):
            self.read(f"add {name} {next(lines)}", lines)
            count += 1
        expected = fields.get("Number of entries", "")
        # The count includes entries that have timed out, and are no longer listed.
        if expected not in ("", str(count)) and "timeout" not in fields.get("Header", ""):
            raise lines.truncated(f"ipset {name[:40]} has {count} of its {expected[:20]} entries")

    def load(self) -> None:
        for name, spec in self._specs.items():
            entries = self._entries[name]
            self._kernel.ipsets.create(
                replace(spec, max_entries=max(spec.max_entries, len(entries)))
            )
            self._kernel.ipsets.add(name, entries)

    def _create(self, name: str, kind: str, words: list[str], lines: Lines) -> None:
        if name in self._specs or len(name) > MAX_NAME_LENGTH:
            raise lines.error(f"ipset {name[:40]} appears twice, or has too long a name")
        limit = words[words.index("maxelem") + 1] if "maxelem" in words[3:-1] else ""
        self._entries[name] = []
        if kind == _LIST:
            self._kernel.ipsets.members[name] = []
        self._specs[name] = SetSpec(
            name,
            _TYPES.get(kind, kind)
            if _UNMODELLED_OPTIONS.isdisjoint(words)
            else f"{kind} with a mask",
            Family.IPV6 if "inet6" in words else Family.IPV4,
            int(limit) if limit.isdecimal() and len(limit) <= 10 else DEFAULT_MAX_ENTRIES,
        )


def _entries(text: str, kind: SetType, family: Family | None) -> list[Entry]:
    """None for a protocol that no walk sends."""
    fields: dict[str, Any] = {}
    for dimension, part in zip(kind.dimensions, text.split(","), strict=True):
        if dimension == "port":
            protocol, _, port = part.rpartition(":")
            if kind is not SetType.PORT:
                if (protocol or "tcp") not in _PROTOCOLS:
                    return []
                fields["protocol"] = _PROTOCOLS[protocol or "tcp"]
            fields["port"] = int(port)
            continue
        cidr = Cidr.parse(part) if "/" in part else Cidr.host(parse_address(part))
        if (
            family_of(cidr.first) is not family
            or not cidr.length
            or (dimension == "ip" and cidr.size > 1)
        ):
            raise ValueError(part)
        is_first = dimension == "ip" and not fields
        fields |= {"address": cidr.first} if is_first else {"network": cidr}
    return [Entry(**fields)]
