"""Reads `ip address`, `ip route` and `ip rule`."""

import re
from ipaddress import ip_address
from itertools import pairwise

from proxy.net import Address, Cidr, parse_address
from simulator.dumps.dump import Dump
from simulator.dumps.lines import Lines
from simulator.inputs.wording import Assumptions
from simulator.network.wiring import HeldAddress, Route

_HEADING = re.compile(r"\d+: ([^\s:@]+)(@\S+)?: <")
_DETAILS = r"link/|altname |valid_lft |link add "
IFCONFIG = r"\S+ +(flags=\w+<|Link encap:)|inet6? (addr:|\S+ +(netmask|prefixlen) )"
# In full; with -oneline; with -brief; and as `rules` prints them, for -batch.
_FORMS = r"inet6? |\d+: \S+ +inet6? |\S+ +(UP|DOWN|UNKNOWN|LOWERLAYERDOWN)( |$)|address add "
ADDRESS_START = f"(?!{IFCONFIG})({_HEADING.pattern}|{_DETAILS}|{_FORMS})"

_REFUSING = ("blackhole", "unreachable", "prohibit", "throw")
_KINDS = ("unicast", "local", "broadcast", "anycast", "multicast", *_REFUSING)
_PLACE = r"(default|[\da-f]*[.:][\da-f.:/]+)"
# With several next hops, a route's first line may hold only its destination.
_DESTINATION = rf"{_PLACE} +(via|dev|proto|nhid|metric|from|table) |(default|[\da-f.:]+/\d+)$"
ROUTE_START = rf"({'|'.join(_KINDS)}) {_PLACE}|{_DESTINATION}|nexthop "
POLICY_START = r"\d+:\s+(not )?from "

_USUAL_POLICY = re.compile(r"\d+:\s+from all lookup (local|main|default)$")
_PREFIXED = re.compile(r"([\da-fA-F.:]+)(?:/(\d{1,3}))?")


class LinkReader:
    def __init__(self, dump: Dump, notes: Assumptions) -> None:
        self._dump = dump
        self._notes = notes
        self._interface = ""
        # The words of a route whose next hops are on the lines that follow.
        self._unfinished: list[str] = []

    def read_address(self, line: str, lines: Lines) -> None:
        words = line.split()
        if heading := _HEADING.match(line):
            self._interface = heading[1]
        elif re.match(_DETAILS, line):
            pass
        elif words[0] in ("inet", "inet6"):
            if not self._interface:
                raise lines.truncated("no line above names this address's interface")
            self._hold(self._interface, words[1], lines)
        elif words[0] == "address":
            self._hold(words[-1], words[2], lines)
        elif words[0].endswith(":") and len(words) > 3:
            self._hold(words[1], words[3], lines)
        else:
            for word in words[2:]:
                if "/" in word:
                    self._hold(words[0].partition("@")[0], word, lines)

    def read_route(self, line: str, lines: Lines) -> None:
        words = line.split()
        if words[0] == "nexthop":
            # The first of several next hops stands for them all.
            words, self._unfinished = self._unfinished and self._unfinished + words[1:], []
        if not words:
            return
        kind = words.pop(0) if words[0] in _KINDS else "unicast"
        options = dict(pairwise(words[1:]))
        if options.get("table", "main") != "main" or kind not in ("unicast", *_REFUSING):
            return
        if kind == "unicast" and "dev" not in options:
            self._unfinished = words
            return
        try:
            self._dump.routes.append(self._route(words[0], kind, options))
        except ValueError as error:
            raise lines.malformed(f"can't read this route: {error}") from None

    def read_policy(self, line: str, lines: Lines) -> None:
        if not _USUAL_POLICY.match(line):
            self._notes.add("Only the main routing table is used, despite `ip rule`", lines.origin)

    def _route(self, place: str, kind: str, options: dict[str, str]) -> Route:
        source = parse_address(options["src"]) if "src" in options else None
        if place == "default":
            is_ipv6 = "pref" in options or ":" in options.get("via", "") + options.get("src", "")
            destination = Cidr(bytes(16 if is_ipv6 else 4), 0)
        else:
            destination = Cidr.around(*_prefixed(place))
        if source and len(source) != len(destination.first):
            raise ValueError("its source is of the other family")
        interface = "" if kind in _REFUSING else options["dev"]
        via, metric = options.get("via", ""), int(options.get("metric", 0))
        gateway = parse_address(via) if _PREFIXED.fullmatch(via) else None
        return Route(destination, interface, bool(via), source, metric, gateway)

    def _hold(self, interface: str, text: str, lines: Lines) -> None:
        try:
            address, length = _prefixed(text)
        except ValueError as error:
            raise lines.malformed(str(error)) from None
        if len(address) == 4 or not ip_address(address).is_link_local:
            self._dump.addresses.append(HeldAddress(interface, address, length))


def _prefixed(text: str) -> tuple[Address, int]:
    found = _PREFIXED.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:60]!r} is not an IP address")
    address = ip_address(found[1]).packed
    length = int(found[2] or 8 * len(address))
    if length > 8 * len(address):
        raise ValueError(f"{text!r} has too long a prefix")
    return address, length
