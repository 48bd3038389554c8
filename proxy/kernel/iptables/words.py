"""How iptables-save and iptables-restore spell words, protocols and flags."""

import re

from proxy.net import Family

PROTOCOL_NAMES = {
    1: "icmp",
    2: "igmp",
    4: "ipencap",
    6: "tcp",
    17: "udp",
    33: "dccp",
    47: "gre",
    50: "esp",
    51: "ah",
    58: "ipv6-icmp",
    112: "vrrp",
    132: "sctp",
    136: "udplite",
}
TCP_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG")
PORT_UNREACHABLE = {Family.IPV4: "icmp-port-unreachable", Family.IPV6: "icmp6-port-unreachable"}

_IS_PLAIN = re.compile(r"[\w.,:/+!=@-]+", re.ASCII).fullmatch
_WORD = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^ \t"]++)|(")')
_ESCAPE = re.compile(r"\\(.)")


def quote(word: str) -> str:
    """Spell any text so that iptables-restore reads it as one word, or raise ValueError."""
    if _IS_PLAIN(word):
        return word
    if "\n" in word or "\0" in word:
        raise ValueError(f"{word!r}: iptables can't take a line break or a null character")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def split(line: str) -> list[str]:
    """A line's words without their quotes. Raises ValueError if a quote is left open."""
    if '"' not in line:
        return line.split()
    words = []
    for quoted, plain, unmatched in _WORD.findall(line):
        if unmatched:
            raise ValueError("a quote is never closed")
        words.append(plain or (_ESCAPE.sub(r"\1", quoted) if "\\" in quoted else quoted))
    return words
