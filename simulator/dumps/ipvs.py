"""Reads `ipvsadm-save -n`, and the table that `ipvsadm -Ln` prints."""

import re
from contextlib import suppress

from fakes.ipvs import Service
from fakes.quotes import Quote
from proxy.kernel.ipvs.api import Flags, Forwarding, Listener, RealServer, VirtualServer
from proxy.kernel.ipvs.text import FORWARDING_OPTIONS, PROTOCOL_OPTIONS, flag_names
from proxy.kernel.nftables.api import Attachment, Chain, Hook, Table, TableId
from proxy.kernel.nftables.rules import Compare, DataType, Field, Opaque, Rule, is_protocol
from proxy.net import Address, Family, family_of, parse_address
from simulator.dumps.dump import Dump
from simulator.dumps.lines import Lines

_HEADINGS = ("IP Virtual Server ", "Prot LocalAddress", "-> RemoteAddress")
START = rf"-[Aa]( -|$)|(TCP|UDP|SCTP|FWM) +[\d\[]|-> |{'|'.join(_HEADINGS)}"

_PROTOCOLS = {option: protocol for protocol, option in PROTOCOL_OPTIONS.items()}
_METHODS = {option: method for method, option in FORWARDING_OPTIONS.items()}
_BARE_OPTIONS = {*_METHODS, "-o", "--ops", "-6", "--tun-nocsum", "--tun-csum", "--tun-remcsum"}
# The table's words, as the options that stand for them.
_AS_OPTIONS = {
    **{protocol.name: option for protocol, option in PROTOCOL_OPTIONS.items()},
    "FWM": "-f",
    "IPv6": "-6",
    "persistent": "-p",
    "mask": "-M",
    "ops": "-o",
    "pe": "--pe",
    "Masq": "-m",
    "Route": "-g",
    "Local": "-g",
    "Tunnel": "-i",
}
_SOCKET = re.compile(r"(?:\[(.*)\]|([^:]*)):(\d{1,5})")
# Where IPVS sees a request.
_HOOKS = {Hook.INPUT: 99, Hook.OUTPUT: -98}


class ServerReader:
    def __init__(self, dump: Dump) -> None:
        self._kernel = dump.kernel
        self._origins = dump.server_origins
        self.count = 0
        # In the table, the options that name the virtual server above.
        self._current: list[str] = []
        self._unmodelled: dict[Family, list[tuple[Rule, Quote]]] = {}

    def read(self, line: str, lines: Lines) -> None:
        if line.startswith(_HEADINGS):
            return
        self.count += 1
        try:
            verb, *words = line.split() if line[1] in "Aa" else self._as_command(line)
            self._carry_out(verb, _options(words), Quote(line, lines.origin))
        except KeyError as error:
            raise lines.malformed(f"this line of IPVS's lacks {error}") from None
        except ValueError as error:
            raise lines.malformed(str(error)) from None

    def load(self) -> None:
        """The fake has no virtual server for a mark or for all ports, so a rule stands for each."""
        for family, entries in self._unmodelled.items():
            table_id, table = TableId(family, "ipvs (not modelled)"), Table()
            for hook, priority in _HOOKS.items():
                name, rules = hook.name.lower(), tuple(rule for rule, _ in entries)
                table.chains[name] = Chain(rules, Attachment("filter", hook, priority))
                self._kernel.nftables.quotes[table_id, name] = [quote for _, quote in entries]
            self._kernel.nftables.tables[table_id] = table

    def _as_command(self, line: str) -> list[str]:
        words = [
            _AS_OPTIONS.get(word, word)
            for word in line.replace("(", "-b ").replace(")", "").split()
        ]
        if len(words) < (4 if words[0] == "->" else 3):
            raise ValueError("a line of IPVS's table has too few columns")
        if words[0] == "->":
            return ["-a", *self._current, "-r", words[1], words[2], "-w", words[3]]
        self._current = words[: 3 if words[2] == "-6" else 2]
        return ["-A", *self._current, "-s", *words[len(self._current) :]]

    def _carry_out(self, verb: str, options: dict[str, str], quote: Quote) -> None:
        listener = None if "-f" in options else _listener(options)
        if listener is None or not listener.port:
            if verb == "-A":
                self._stand_in(listener, options, quote)
            return
        ipvs = self._kernel.ipvs
        if verb == "-A":
            if listener in ipvs.services:
                raise ValueError(f"virtual server {listener} appears twice")
            ipvs.services[listener] = Service(_virtual_server(listener, options))
            self._origins[listener] = quote.origin
        elif listener not in ipvs.services:
            raise ValueError(f"the dump is truncated: no line above adds virtual server {listener}")
        else:
            server = _real_server(listener, options)
            ipvs.services[listener].servers[server.address, server.port] = server
            self._origins[server] = quote.origin

    def _stand_in(self, listener: Listener | None, options: dict[str, str], quote: Quote) -> None:
        if listener:
            family = family_of(listener.address)
            matches = [
                is_protocol(listener.protocol),
                Compare(Field.daddr(family), listener.address),
            ]
        else:
            family = Family.IPV6 if "-6" in options else Family.IPV4
            matches = [Compare(Field.MARK, DataType.MARK.pack(_number(options["-f"])))]
        part = Opaque(f"a virtual server for {'all ports' if listener else 'a mark'}")
        self._unmodelled.setdefault(family, []).append((Rule((*matches, part)), quote))


def _options(words: list[str]) -> dict[str, str]:
    options, rest = {}, iter(words)
    for word in rest:
        value = "" if word in _BARE_OPTIONS else next(rest, None)
        if value is None or not word.startswith("-"):
            raise ValueError(f"expected an option of ipvsadm and its value, not {word[:40]!r}")
        options[word] = value
    return options


def _listener(options: dict[str, str]) -> Listener:
    option = next((each for each in _PROTOCOLS if each in options), "-t")
    address, port = _socket(options[option])
    return Listener(address, _PROTOCOLS[option], port)


def _virtual_server(listener: Listener, options: dict[str, str]) -> VirtualServer:
    scheduler, named = options["-s"], options.get("-b", "").split(",")
    flags = Flags(sum(flag for flag, name in flag_names(scheduler).items() if name in named))
    if "-o" in options or "--ops" in options:
        flags |= Flags.ONE_PACKET
    return VirtualServer(listener, scheduler, flags, _number(options.get("-p", "0")))


def _real_server(listener: Listener, options: dict[str, str]) -> RealServer:
    address, port = _socket(options["-r"])
    method = next(
        (method for option, method in _METHODS.items() if option in options), Forwarding.DIRECT
    )
    if method is Forwarding.NAT and len(address) != len(listener.address):
        raise ValueError("the real server's address is of the other family")
    return RealServer(listener, address, port, _number(options["-w"]), method)


def _socket(text: str) -> tuple[Address, int]:
    found = _SOCKET.fullmatch(text)
    with suppress(ValueError):
        if found and int(found[3]) <= 0xFFFF:
            return parse_address(found[1] or found[2] or ""), int(found[3])
    raise ValueError(f"{text[:60]!r} is no IP:PORT; ipvsadm needs -n to print those")


def _number(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 10 and int(text) < 2**32):
        raise ValueError(f"{text[:40]!r} is no number")
    return int(text)
