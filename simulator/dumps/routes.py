"""Reads `ip route`, `route -n` and `ip rule`."""

import re
from ipaddress import ip_network
from itertools import pairwise
from typing import Any

from proxy.kernel.iptables.words import PROTOCOL_NAMES
from proxy.net import Cidr, Family, parse_address
from simulator.dumps.dump import Dump
from simulator.dumps.interfaces import PREFIXED, prefixed
from simulator.dumps.lines import Lines
from simulator.network.fabric import MAIN_TABLE, Policy, Route
from simulator.network.wiring import LOOPBACK

_REFUSING = ("blackhole", "unreachable", "prohibit")
_IGNORED = ("broadcast", "anycast", "multicast")
_KINDS = ("unicast", "local", "throw", *_IGNORED, *_REFUSING)
_PLACE = r"(default|[\da-f]*[.:][\da-f.:/]+)"
# With several next hops, a route's first line may hold only its destination.
_DESTINATION = rf"{_PLACE} +(via|dev|proto|nhid|metric|from|table) |(default|[\da-f.:]+/\d+)$"
ROUTE_START = rf"({'|'.join(_KINDS)}) {_PLACE}|{_DESTINATION}|nexthop "
POLICY_START = r"\d{1,10}:\s+(not )?from "

_ROW = re.compile(r"(\S+) +(\S+) +(\d+\.\d+\.\d+\.\d+) +([A-Z!]+) +(\d+|-) +\S+ +\S+ +(\S+)$")
TABLE_START = rf"Kernel IP routing table|Destination +Gateway +Genmask|{_ROW.pattern}"

_PROTOCOLS = {name: number for number, name in PROTOCOL_NAMES.items()}
# They neither select nor decide.
_REMARKS = ("proto", "protocol", "realms", "[detached]", "[unresolved]")


class RouteReader:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        # The words of a route whose next hops are on the lines that follow.
        self._unfinished: list[str] = []

    def read_route(self, line: str, lines: Lines) -> None:
        words = line.split()
        if words[0] == "nexthop":
            # The first of several next hops stands for them all.
            words, self._unfinished = self._unfinished and self._unfinished + words[1:], []
        if not words:
            return
        kind = words.pop(0) if words[0] in _KINDS else "unicast"
        options = dict(pairwise(words[1:]))
        table = options.get("table", MAIN_TABLE)
        if table == "local" or kind in _IGNORED or (kind, table) == ("local", MAIN_TABLE):
            return
        if kind == "unicast" and "dev" not in options:
            self._unfinished = words
            return
        try:
            route = _route(words[0], kind, options)
        except ValueError as error:
            raise lines.malformed(f"can't read this route: {error}") from None
        if table == MAIN_TABLE:
            self._dump.routes.append(route)
        else:
            self._dump.fabric.tables.setdefault(table, []).append(route)

    def read_table_row(self, line: str, lines: Lines) -> None:
        if not (row := _ROW.match(line)):
            return
        place, gateway, mask, flags, metric, interface = row.groups()
        try:
            network = ip_network(f"{place.replace('default', '0.0.0.0')}/{mask}")
        except ValueError:
            raise lines.malformed(f"{place[:60]!r} is no network; use route -n") from None
        via = f"via {gateway}" if "G" in flags else ""
        hop = f"{network} {via} dev {interface} metric {metric.replace('-', '0')}"
        self.read_route(f"blackhole {network}" if "!" in flags or interface == "*" else hop, lines)

    def read_policy(self, line: str, lines: Lines) -> None:
        policies, (number, *words) = self._dump.fabric.policies, line.split()
        priority = int(number[:-1])
        try:
            fields = _policy_fields(words)
        except ValueError as error:
            raise lines.malformed(f"can't read this line of `ip rule`: {error}") from None
        # Only its place tells a policy's family: IPv6's list follows, and starts again from 0.
        is_ipv6 = bool(policies) and (
            policies[-1].family is Family.IPV6 or priority < policies[-1].priority
        )
        ranges = (fields[name] for name in ("source", "destination") if name in fields)
        family = next((each.family for each in ranges), Family.IPV6 if is_ipv6 else Family.IPV4)
        text = " ".join([number, *words])
        policies.append(
            Policy(family=family, priority=priority, text=text, origin=lines.origin, **fields)
        )


def _route(place: str, kind: str, options: dict[str, str]) -> Route:
    source = parse_address(options["src"]) if "src" in options else None
    if place == "default":
        is_ipv6 = "pref" in options or ":" in options.get("via", "") + options.get("src", "")
        destination = Cidr(bytes(16 if is_ipv6 else 4), 0)
    else:
        destination = Cidr.around(*prefixed(place))
    if source and len(source) != len(destination.first):
        raise ValueError("its source is of the other family")
    interface = options["dev"] if kind == "unicast" else LOOPBACK if kind == "local" else ""
    via, metric = options.get("via", ""), int(options.get("metric", 0))
    gateway = parse_address(via) if PREFIXED.fullmatch(via) else None
    return Route(destination, interface, bool(via), source, metric, gateway, kind == "throw")


def _policy_fields(words: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if word == "not":
            fields["is_negated"] = True
        elif word == "nop":
            fields["goes_to"] = 0
        elif word not in _REFUSING and not word.startswith("["):
            fields |= _policy_option(word, next(rest, ""))
    return fields


def _policy_option(name: str, value: str) -> dict[str, Any]:
    match name:
        case "from" | "to":
            field = "source" if name == "from" else "destination"
            return {} if value == "all" else {field: Cidr.around(*prefixed(value))}
        case "fwmark":
            mark, _, mask = value.partition("/")
            return {"mark": int(mark, 0), "mask": int(mask or "0xffffffff", 0)}
        case "iif":
            return {"in_interface": value}
        case "ipproto":
            return {"protocol": _PROTOCOLS.get(value) or int(value)}
        case "sport" | "dport":
            first, _, last = value.partition("-")
            field = "source_ports" if name == "sport" else "destination_ports"
            return {field: range(int(first), int(last or first) + 1)}
        case "lookup":
            return {"table": value}
        case "goto":
            return {"goes_to": int(value)}
        case "suppress_prefixlength":
            return {"suppressed_length": int(value)}
    return {} if name in _REMARKS else {"unmodelled": f"{name} {value}"}
