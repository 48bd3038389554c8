"""Spells a row of `iptables -L` as the options that made it."""

import re
from collections.abc import Callable

from proxy.kernel.iptables.words import TCP_FLAGS, quote

_ANY = ("*", "any", "anywhere", "0.0.0.0/0", "::/0", "all", "0")
_PROTOCOL = r"!?(?:all|tcp|udp|sctp|icmpv6|ipv6-\w+|esp|ah|gre|\d{1,3})"
_IPV6 = r"!?(?:[\da-f]*:[\da-f:]+(?:/\d+)?|anywhere)"
# The counters, the target and the protocol. Older versions of ip6tables leave `opt` empty.
ROW = re.compile(
    rf"(?:\d+[KMGT]?\s+){{0,3}}(?:\S+\s+)?"
    rf"(?:\S+\s+(?:--|-f|!f)\s|{_PROTOCOL}\s+(?:\S+\s+\S+\s+)?{_IPV6}\s+{_IPV6})"
)
_FRAGMENTS = {"--": "", "-f": "-f", "!f": "! -f"}
# A match that has no spelling here, and so stays undecided.
_AS_LISTED = "-m listed"


def _negatable(option: str, value: str) -> str:
    return f"! {option} {value[1:].strip()}" if value.startswith("!") else f"{option} {value}"


def _flags(found: re.Match[str]) -> str:
    masks = (int(found[number], 16) for number in (2, 3))
    names = (
        ",".join(f for bit, f in enumerate(TCP_FLAGS) if m >> bit & 1) or "NONE" for m in masks
    )
    return f"{found[1]} --tcp-flags {' '.join(names)}"


def _recent(found: re.Match[str]) -> str:
    action = found[2].lower().replace("check", "rcheck")
    rest = re.sub(r"side: ?(source|dest)", r"--r\1", found[3]).replace(" reap", " --reap")
    rest = rest.replace("hit_count", "hitcount")
    return f"-m recent {found[1]} --{action} " + re.sub(r"(\w+): ", r"--\1 ", rest)


def _address_type(found: re.Match[str]) -> str:
    types = re.sub(r"(\S+-type) (!?)", r"\2 --\1 ", found[1])
    return f"-m addrtype {types}" + (f" --limit-iface-{found[2]}" if found[2] else "")


def _dashed(module: str) -> Callable[[re.Match[str]], str]:
    """For a match that lists its options as they are typed, with no dashes."""
    names = r"(?<!\S)(?=ct[a-z]+ |validmark|loose|invert|accept-local|transp)"
    return lambda found: f"-m {module} {re.sub(names, '--', found[1])}"


_NOT = r"(!?) ?"
_OF_RECENT = "(?:seconds|hit_count|name|side|mask)"
# Each is how a match or a target's options are listed, and how they are typed.
_SPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"/\* (.*?) ?\*/": lambda found: f"-m comment --comment {quote(found[1] or ' ')}",
    r"(?:tcp|udp|sctp)(?= |$)": "",
    r"([sd])pts?:(!?)(\S+)": r"\2 --\1port \3",
    r"flags: ?(!?) ?0x([\da-fA-F]{1,2})/0x([\da-fA-F]{1,2})": _flags,
    r"flags: ?(!?) ?([A-Z,]+)/([A-Z,]+)": r"\1 --tcp-flags \2 \3",
    rf"multiport ([sd]?ports) +{_NOT}(\S+)": r"-m multiport \2 --\1 \3",
    rf"{_NOT}state ([A-Z,]+)": r"-m state \1 --state \2",
    r"((?:(?:! )?ct(?:state|orig(?:src|dst)(?:port)?) \S+ ?)+)": _dashed("conntrack"),
    rf"(mark|connmark) match +{_NOT}(0x\S+)": r"-m \1 \2 --mark \3",
    r"ADDRTYPE match ((?:(?:src|dst)-type !?[A-Z,]+ ?)+)(?:limit-(in|out))?": _address_type,
    rf"statistic mode random {_NOT}probability (\S+)": (
        r"-m statistic --mode random \1 --probability \2"
    ),
    rf"{_NOT}match-set (\S+) ([a-z,]+)": r"-m set \1 --match-set \2 \3",
    rf"{_NOT}recent: (SET|CHECK|UPDATE)((?: reap| {_OF_RECENT}: ?\S+)*)": _recent,
    rf"(?:(source)|destination) IP range {_NOT}(\S+)": (
        lambda found: f"-m iprange {found[2]} --{'src' if found[1] else 'dst'}-range {found[3]}"
    ),
    r"PKTTYPE (!?)= (\w+)": r"-m pkttype \1 --pkt-type \2",
    rf"{_NOT}owner socket exists": r"-m owner \1 --socket-exists",
    r"nfacct-name +(\S+)": r"-m nfacct --nfacct-name \1",
    r"limit: avg (\S+) burst (\d+)": r"-m limit --limit \1 --limit-burst \2",
    rf"{_NOT}owner ([UG])ID match (\S+)": (
        lambda found: f"-m owner {found[1]} --{found[2].lower()}id-owner {found[3]}"
    ),
    r"PHYSDEV match((?: !| --physdev-is-\w+| --physdev-\w+ \S+)+)": r"-m physdev\1",
    r"rpfilter((?: validmark| loose| invert| accept-local)*)": _dashed("rpfilter"),
    r"socket((?: --\w+)*)": r"-m socket\1",
    r"(?:icmp ?type|ipv6-icmptype|icmp) \S+( code \d+)?": "",
    r"to:(\S+)": r"--to \1",
    r"(random-fully|random|persistent)": r"--\1",
    r"(?:redir ports|masq ports:) (\S+)": r"--to-ports \1",
    r"reject-with (\S+)": r"--reject-with \1",
    r"CONNMARK restore ctmask (\S+) nfmask ~(\S+)": r"--restore-mark --nfmask \2 --ctmask \1",
    r"CONNMARK save nfmask (\S+) ctmask ~(\S+)": r"--save-mark --nfmask \1 --ctmask \2",
    r"CONNMARK (save|restore)": r"--\1-mark",
    r"mask (0x\w+)": r"--mask \1",
    r"(?:CONN)?MARK (or|xor|and|set) (\S+)": r"--\1-mark \2",
    r"(?:CONN)?MARK xset (\S+)": r"--set-xmark \1",
    r"(?:CT notrack|NOTRACK)": "--notrack",
}
# What can be told for sure from the words of a match that isn't known.
_RESUMPTION = re.compile(
    r" (/\* |(tcp|udp) [sd]pts?:|reject-with |to:|(CONN)?MARK |mark match |(ct)?state [A-Z])"
)
_PATTERNS = [(re.compile(pattern), typed) for pattern, typed in _SPELLINGS.items()]


def as_options(row: str, columns: list[str]) -> str:
    """`columns` are those of the heading. Raises ValueError."""
    fields = row.split()[columns.index("target") :]
    second, third, *_ = *fields[1:3], "", ""
    has_target = third in _FRAGMENTS or re.fullmatch(_PROTOCOL, second)
    target = fields.pop(0) if has_target else ""
    fragments = _FRAGMENTS[fields.pop(1)] if fields[1:2] and fields[1] in _FRAGMENTS else ""
    options = ("-p", "-i", "-o", "-s", "-d") if "in" in columns else ("-p", "-s", "-d")
    if len(fields) < len(options):
        raise ValueError("this is no row of `iptables -L`, or part of one")
    fields[0] = {"6": "tcp", "17": "udp", "132": "sctp"}.get(fields[0], fields[0])
    header = [_negatable(o, v) for o, v in zip(options, fields, strict=False) if v not in _ANY]
    rest = " ".join(fields[len(options) :])
    verb = "-g" if "[goto]" in rest else "-j"
    extras = _extras(rest.replace("[goto]", ""), target)
    return " ".join([*header, fragments, target and f"{verb} {target}", *extras])


def _extras(text: str, target: str) -> list[str]:
    typed: list[str] = []
    while text := text.lstrip():
        for pattern, spelling in _PATTERNS:
            if found := pattern.match(text):
                typed.append(
                    found.expand(spelling) if isinstance(spelling, str) else spelling(found)
                )
                text = text[found.end() :]
                break
        else:
            # A target's own options come last, and most start with its name.
            is_targets = target.isupper() and text.startswith((target, "nflog-"))
            resumption = None if is_targets else _RESUMPTION.search(text, 1)
            end = resumption.start() if resumption else len(text)
            typed.append(f"{'--to-be' if is_targets else _AS_LISTED} {quote(text[:end].strip())}")
            text = text[end:]
    return [each for each in typed if (target, each) != ("NOTRACK", "--notrack")]
