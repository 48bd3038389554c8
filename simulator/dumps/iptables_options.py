"""Puts a rule's options as iptables-save would: people type them in any order and spelling."""

import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

from proxy.kernel.iptables.words import quote, split

_SPELLINGS = {
    **dict.fromkeys(("--source", "--src"), "-s"),
    **dict.fromkeys(("--destination", "--dst"), "-d"),
    "--protocol": "-p",
    "--in-interface": "-i",
    "--out-interface": "-o",
    "--match": "-m",
    "--jump": "-j",
    "--goto": "-g",
    "--to-port": "--to-ports",
    **{f"--source-port{s}": f"--sport{s}" for s in ("", "s")},
    **{f"--destination-port{s}": f"--dport{s}" for s in ("", "s")},
}
_HEADER = ("-s", "-d", "-i", "-o", "-p", "-f", "-c")
# The options that `-p` brings with it.
_OF_PROTOCOL = ("--sport", "--dport", "--tcp-flags")
_MODULES = {
    **dict.fromkeys(("--sports", "--dports", "--ports"), "multiport"),
    **dict.fromkeys(("--src-type", "--dst-type"), "addrtype"),
    "--comment": "comment",
    "--ctstate": "conntrack",
    "--state": "state",
    "--match-set": "set",
}
_WAYS_TO_MARK = ("--set-mark", "--or-mark", "--xor-mark", "--and-mark")
_OF_CONNMARK = ("--save-mark", "--restore-mark", "--nfmask", "--ctmask")
_OF_TARGET = (
    "--to",
    "--set-",
    "--reject-with",
    "--random",
    "--notrack",
    *_WAYS_TO_MARK,
    *_OF_CONNMARK,
)
_TEXT = ("--comment", "--log-prefix", "--nflog-prefix", "--string")


class _Option(NamedTuple):
    name: str
    values: list[str]
    is_negated: bool = False

    @property
    def words(self) -> list[str]:
        return [*["!"] * self.is_negated, self.name, *self.values]


def in_saved_order(line: str) -> str:
    """For an `-A` line whose quotes are closed."""
    command, chain, *words = split(line)
    options = list(_options(words))
    protocol = next((o.values[0] for o in options if o.name == "-p" and o.values), "")
    header: list[str] = []
    modules: list[list[str]] = []
    target: list[str] = []
    latest = header
    for option in options:
        module = protocol if option.name in _OF_PROTOCOL else _MODULES.get(option.name)
        if option.name in _HEADER:
            header += [] if option == ("-p", ["all"], False) else option.words
        elif option.name == "-m":
            modules.append(latest := option.words)
        elif option.name in ("-j", "-g"):
            target[:0], latest = option.words, target
        elif module:
            own = next((each for each in reversed(modules) if each[1:2] == [module]), None)
            if own is None:
                modules.append(own := ["-m", module])
            own += option.words
        else:
            latest = target if option.name.startswith(_OF_TARGET) else latest
            latest += option.words
    matches = [word for each in modules if each != ["-m", protocol] for word in each]
    return " ".join(map(quote, [command, chain, *header, *matches, *_plain_target(target)]))


def _options(words: list[str]) -> Iterator[_Option]:
    option, is_negated = _Option("", []), False
    for word in words:
        if option.name in _TEXT and not option.values:
            option.values.append(word)
        elif word == "!":
            is_negated = True
        elif word.startswith("-"):
            yield from _spelled(option)
            option, is_negated = _Option(_SPELLINGS.get(word, word), [], is_negated), False
        else:
            # Old versions wrote the negation after the option's name.
            option = option._replace(is_negated=option.is_negated or is_negated)
            option.values.append(word.lower() if option.name == "-p" else word)
            is_negated = False
    yield from _spelled(option)


def _spelled(option: _Option) -> Iterator[_Option]:
    if option.name == "--syn":
        yield option._replace(name="--tcp-flags", values=["FIN,SYN,RST,ACK", "SYN"])
    elif option.name.endswith(("port", "ports")) and len(option.values) == 1:
        yield option._replace(values=[re.sub(r"[a-z][\w-]*", _port_number, option.values[0])])
    elif option.name or option.values:
        yield option


def _port_number(name: re.Match[str]) -> str:
    try:
        return str(socket.getservbyname(name[0]))
    except (OSError, UnicodeError):
        return name[0]


def _plain_target(words: list[str]) -> list[str]:
    match words:
        case [
            "-j",
            "DNAT" | "SNAT" as name,
            "--to" | "--to-destination" | "--to-source",
            to,
            *rest,
        ]:
            # They only choose among ports, or among several addresses.
            kept = [each for each in rest if each not in ("--random", "--persistent")]
            return ["-j", name, "--to-destination" if name == "DNAT" else "--to-source", to, *kept]
        case ["-j", "MARK" | "CONNMARK" as name, how, bits] if how in _WAYS_TO_MARK:
            return ["-j", name, "--set-xmark", _as_xmark(how, bits)]
        case ["-j", "CONNMARK", "--save-mark" | "--restore-mark"]:
            return _plain_target([*words, "--mask", "0xffffffff"])
        case ["-j", "CONNMARK", "--save-mark" | "--restore-mark", "--mask", mask]:
            return [*words[:3], "--nfmask", mask, "--ctmask", mask]
    return words


def _as_xmark(how: str, bits: str) -> str:
    text, _, mask_text = bits.partition("/")
    try:
        value, mask = int(text, 0), int(mask_text or "0xffffffff", 0)
    except ValueError:
        return bits
    flipped, cleared = {
        "--set-mark": (value, mask | value),
        "--or-mark": (value, value),
        "--xor-mark": (value, 0),
        "--and-mark": (0, ~value & 0xFFFFFFFF),
    }[how]
    return f"{flipped:#x}/{cleared:#x}"
