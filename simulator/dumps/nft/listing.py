"""The outline of a ruleset: its tables, sets and chains, with rules and elements still as text."""

import re

from msgspec import Struct

from simulator.dumps.lines import Line, Lines

TABLE = re.compile(r"table (ip|ip6|inet|arp|bridge|netdev) (\S+) \{")

_HANDLE = re.compile(r" # (handle|count) \d+$")
_QUOTED = re.compile(r'"[^"]*"')


class ListedSet(Struct):
    origin: str
    # By their first word: "type", "flags", "size" and so on.
    attributes: dict[str, str] = {}
    # Each holds whole elements, with commas between them.
    elements: list[Line] = []


class ListedChain(Struct):
    # The line that starts with "type", in a base chain.
    attachment: Line | None = None
    rules: list[Line] = []


class ListedTable(Struct):
    family: str
    name: str
    origin: str
    is_dormant: bool = False
    sets: dict[str, ListedSet] = {}
    chains: dict[str, ListedChain] = {}


def read_table(heading: str, lines: Lines) -> ListedTable:
    _, family, name = heading.split()[:3]
    table = ListedTable(family, name, lines.origin)
    while (line := _next_within(f"table {name}", lines)) != "}":
        kind, _, rest = line.partition(" ")
        if kind == "flags":
            table.is_dormant = "dormant" in rest
        elif kind != "comment" and not kind.startswith("#"):
            _read_member(table, line, lines)
    return table


def _read_member(table: ListedTable, heading: str, lines: Lines) -> None:
    words = heading.split()
    if len(words) < 3 or words[-1] != "{":
        raise lines.malformed(f"expected a chain, a set or the end of table {table.name}")
    kind, name = words[0], words[1].strip('"')
    if kind == "chain":
        if name in table.chains:
            raise lines.error(f"chain {name} appears twice")
        table.chains[name] = _read_chain(f"chain {name}", lines)
    elif kind in ("set", "map", "meter"):
        table.sets[name] = _read_set(f"{kind} {name}", lines)
    else:
        _whole(heading, f"{kind} {name}", lines)


def _read_chain(title: str, lines: Lines) -> ListedChain:
    chain = ListedChain()
    while (line := _next_within(title, lines)) != "}":
        origin = lines.origin
        if line.startswith("type "):
            chain.attachment = Line(line, origin)
        elif line.startswith(("chain ", "set ", "map ")) and line.endswith("{"):
            raise lines.truncated(f"{title} has no end")
        elif chain.rules or chain.attachment or not line.startswith("comment "):
            chain.rules.append(Line(_whole(line, title, lines) if "{" in line else line, origin))
    return chain


def _read_set(title: str, lines: Lines) -> ListedSet:
    listed = ListedSet(lines.origin)
    while (line := _next_within(title, lines)) != "}":
        if line.endswith("{") and not line.startswith("elements"):
            raise lines.truncated(f"{title} has no end")
        if not line.startswith("elements"):
            name, _, value = line.partition(" ")
            listed.attributes[name] = value.partition(" #")[0].rstrip(";")
            continue
        line = line.partition("{")[2]
        while not line.endswith("}"):
            listed.elements.append(Line(line, lines.origin))
            line = _next_within(title, lines)
        listed.elements.append(Line(line[:-1], lines.origin))
    return listed


def _whole(line: str, title: str, lines: Lines) -> str:
    """A line, with those that follow until its braces are closed."""
    parts, depth = [line], _depth(line)
    while depth > 0:
        parts.append(_next_within(title, lines))
        depth += _depth(parts[-1])
    return " ".join(parts)


def _depth(line: str) -> int:
    bare = _QUOTED.sub("", line) if '"' in line else line
    return bare.count("{") - bare.count("}")


def _next_within(title: str, lines: Lines) -> str:
    line = next(lines, None)
    # Standard error may have landed anywhere in the output.
    while line and line.startswith("# Warning: "):
        line = next(lines, None)
    if line is None or (line.startswith("table ") and TABLE.match(line)):
        raise lines.truncated(f"{title} has no end")
    return _HANDLE.sub("", line) if "#" in line else line
