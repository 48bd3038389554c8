"""Reads one clause of a rule: a header field, a `-m` match or a target.

A clause with anything in it that the typed values can't hold is kept whole, as an opaque one.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeAlias

from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.words import PORT_UNREACHABLE, PROTOCOL_NAMES, TCP_FLAGS
from proxy.net import Cidr, parse_address

Clause: TypeAlias = tuple[str, ...]

_SRC, _DST = r.Side.SOURCE, r.Side.DESTINATION
_PROTOCOL_NUMBERS = {name: number for number, name in PROTOCOL_NAMES.items()} | {"icmpv6": 58}
# Without options, only its name tells a target from a chain.
_BARE_TARGETS = frozenset(
    {"CT", "LOG", "NFLOG", "NFQUEUE", "NOTRACK", "QUEUE", "REDIRECT", "SYNPROXY", "TRACE"}
)
_WHOLE_ADDRESS_MASKS = ("255.255.255.255", ":".join(["ffff"] * 8))


@lru_cache(maxsize=256)
def read_matches(clause: Clause) -> tuple[r.Match, ...]:
    try:
        if clause[0] == "-m":
            return _read_module(clause[1], clause[2:])
        negated = clause[0] == "!"
        option, value = clause[negated:]
        return (_HEADER[option](value, negated),)
    except (ValueError, LookupError):
        return (r.OpaqueMatch(clause),)


def read_target(clause: Clause) -> r.Target:
    if len(clause) < 2:
        raise ValueError(f"{clause[0]} names no target")
    name, options = clause[1], clause[2:]
    if clause[0] == "-g":
        return r.Goto(name)
    try:
        return _read_target(name, options)
    except ValueError:
        return r.OpaqueTarget(name, options)


def _read_target(name: str, options: Clause) -> r.Target:
    match (name, *options):
        case ("DNAT", "--to-destination", place):
            return _dnat(place)
        case ("ACCEPT" | "DROP" | "RETURN",):
            return r.Verdict(name)
        case ("MASQUERADE",) | ("MASQUERADE", "--random-fully"):
            return r.Masquerade(random_fully=bool(options))
        case ("SNAT", "--to-source", address, *rest) if rest in ([], ["--random-fully"]):
            return r.Snat(parse_address(address), random_fully=bool(rest))
        case ("MARK", "--set-xmark", bits):
            return r.SetMark(*_value_and_mask(bits))
        case ("REJECT",):
            return r.Reject()
        case ("REJECT", "--reject-with", reply):
            return r.Reject(None if reply in PORT_UNREACHABLE.values() else reply)
    return r.OpaqueTarget(name, options) if options or name in _BARE_TARGETS else r.Jump(name)


def _dnat(place: str) -> r.Dnat:
    if place.count(":") == 1 or "]:" in place:
        host, _, port = place.rpartition(":")
        return r.Dnat(parse_address(host.strip("[]")), _number(port, 0xFFFF))
    return r.Dnat(parse_address(place.strip("[]")))


def _read_module(module: str, words: Clause) -> tuple[r.Match, ...]:
    if module == "comment":
        _, text = words
        return (r.Comment(text),)
    options = list(_options(words))
    if not options:
        raise ValueError("no options")
    if module == "recent":
        return (_recent(options),)
    if module == "statistic":
        return (_chance(options),)
    return tuple([_OPTIONS[module, name](values, negated) for name, values, negated in options])


_Option: TypeAlias = tuple[str, list[str], bool]


def _options(words: Clause) -> Iterator[_Option]:
    index = 0
    while index < len(words):
        negated = words[index] == "!"
        start = index = index + negated + 1
        while index < len(words) and words[index] != "!" and not words[index].startswith("--"):
            index += 1
        yield words[start - 1].removeprefix("--"), list(words[start:index]), negated


def _recent(options: list[_Option]) -> r.Recent:
    action, _, negated = options[0]
    rest = {name: values for name, values, _ in options[1:]}
    mask = rest.pop("mask", _WHOLE_ADDRESS_MASKS)[0]
    unknown = rest.keys() - {"name", "seconds", "reap", "rsource", "rdest"}
    if unknown or mask not in _WHOLE_ADDRESS_MASKS:
        raise ValueError("not modelled")
    seconds = _number(rest.get("seconds", ["0"])[0], r.ALL_BITS)
    side = _DST if "rdest" in rest else _SRC
    return r.Recent(
        r.RecentAction(action), rest["name"][0], seconds, "reap" in rest, side, negated=negated
    )


def _chance(options: list[_Option]) -> r.Chance:
    match options:
        case [("mode", ["random"], False), ("probability", [text], no)] if 0 <= float(text) <= 1:
            return r.Chance(r.Chance.of(float(text)).share, negated=no)
    raise ValueError("not modelled")


def _number(text: str, limit: int) -> int:
    if not 0 <= (number := int(text, 0)) <= limit:
        raise ValueError("out of range")
    return number


def _value_and_mask(text: str) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return _number(value, r.ALL_BITS), _number(mask, r.ALL_BITS) if mask else r.ALL_BITS


def _span(text: str) -> tuple[int, int]:
    first, _, last = text.partition(":")
    return _number(first, 0xFFFF), _number(last or first, 0xFFFF)


def _spans(text: str) -> tuple[tuple[int, int], ...]:
    return tuple(map(_span, text.split(",")))


def _cidr(text: str) -> Cidr:
    return Cidr.parse(text) if "/" in text else Cidr.host(parse_address(text))


def _protocol(text: str) -> int:
    return _PROTOCOL_NUMBERS.get(text) or _number(text, 255)


def _flags(text: str) -> frozenset[str]:
    flags = frozenset({"ALL": TCP_FLAGS, "NONE": ()}.get(text, text.split(",")))
    if not flags.issubset(TCP_FLAGS):
        raise ValueError("not a TCP flag")
    return flags


def _states(values: list[str], negated: bool) -> r.ConntrackState:
    return r.in_state(*map(r.State, values[0].split(",")), negated=negated)


_Reader: TypeAlias = Callable[[list[str], bool], r.Match]


def _sided_options(side: r.Side) -> dict[tuple[str, str], _Reader]:
    def port(protocol: int) -> _Reader:
        return lambda v, no: r.Port(protocol, *_span(v[0]), side, negated=no)

    return {
        **{(name, f"{side[0]}port"): port(_protocol(name)) for name in ("tcp", "udp", "sctp")},
        ("multiport", f"{side[0]}ports"): lambda v, no: r.MultiPort(_spans(v[0]), side, negated=no),
        ("addrtype", f"{side}-type"): lambda v, no: r.AddressType(side, v[0], negated=no),
        ("conntrack", f"ctorig{side}"): (
            lambda v, no: r.OriginalAddress(_cidr(v[0]), side, negated=no)
        ),
        ("conntrack", f"ctorig{side}port"): (
            lambda v, no: r.OriginalPort(*_span(v[0]), side, negated=no)
        ),
    }


_HEADER: dict[str, Callable[[str, bool], r.Match]] = {
    "-s": lambda text, no: r.Source(_cidr(text), negated=no),
    "-d": lambda text, no: r.Destination(_cidr(text), negated=no),
    "-i": lambda text, no: r.InInterface(text, negated=no),
    "-o": lambda text, no: r.OutInterface(text, negated=no),
    "-p": lambda text, no: r.IpProtocol(_protocol(text), negated=no),
}
_OPTIONS: dict[tuple[str, str], _Reader] = {
    **_sided_options(_SRC),
    **_sided_options(_DST),
    ("multiport", "ports"): lambda v, no: r.MultiPort(_spans(v[0]), None, negated=no),
    ("tcp", "tcp-flags"): lambda v, no: r.TcpFlags(_flags(v[0]), _flags(v[1]), negated=no),
    ("mark", "mark"): lambda v, no: r.Mark(*_value_and_mask(v[0]), negated=no),
    ("conntrack", "ctstate"): _states,
    ("state", "state"): _states,
    ("set", "match-set"): (
        lambda v, no: r.InSet(v[0], tuple(map(r.Side, v[1].split(","))), negated=no)
    ),
    ("ipvs", "ipvs"): lambda _, no: r.IsIpvs(negated=no),
    ("nfacct", "nfacct-name"): lambda v, _: r.Count(v[0]),
}
