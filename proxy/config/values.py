"""Single values as Go spells them. Each parser raises ValueError with a message for the user."""

import math
import re
from decimal import Decimal
from typing import NewType

from proxy.net import Address, parse_address

# In seconds.
Duration = NewType("Duration", float)
# A number of bytes as it was written, such as "2Ki".
Quantity = NewType("Quantity", str)

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_DURATION_PART = rf"({_NUMBER})({'|'.join(_NANOSECONDS)})"
_QUANTITY = rf"({_NUMBER})(?:([kMGTPE])|([KMGTPE])i|[eE]([0-9]{{1,2}}))?"


def parse_bool(text: str) -> bool:
    if text in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    if text in ("0", "f", "F", "false", "False", "FALSE"):
        return False
    raise ValueError(f"{text!r} is neither true nor false")


def parse_int(text: str) -> int:
    """A 32-bit integer. As in Go and YAML 1.1, a leading zero means octal."""
    if not text.isascii():
        raise ValueError(f"{text!r} is not a whole number")
    try:
        number = int(text, 8 if re.fullmatch(r"[+-]?0[0-9_]+", text) else 0)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None
    if not -(2**31) <= number < 2**31:
        raise ValueError(f"{text!r} doesn't fit in 32 bits")
    return number


def parse_float(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number")
    return number


def parse_duration(text: str) -> Duration:
    if not re.fullmatch(rf"[+-]?(?:0|(?:{_DURATION_PART})+)", text):
        raise ValueError(f"{text!r} is not a duration such as 500ms, 30s or 1h30m")
    parts = re.findall(_DURATION_PART, text)
    nanoseconds = sum(int(Decimal(number) * _NANOSECONDS[unit]) for number, unit in parts)
    if nanoseconds >= 2**63:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return Duration((-nanoseconds if text.startswith("-") else nanoseconds) / 10**9)


def format_duration(seconds: float) -> str:
    nanoseconds = round(abs(seconds) * 10**9)
    sign = "-" if seconds < 0 else ""
    for unit in ("ns", "\N{MICRO SIGN}s", "ms"):
        if 0 < nanoseconds < 1000 * _NANOSECONDS[unit]:
            return f"{sign}{Decimal(nanoseconds) / _NANOSECONDS[unit]:f}{unit}"
    minutes, rest = divmod(nanoseconds, _NANOSECONDS["m"])
    whole = f"{minutes // 60}h{minutes % 60}m" if minutes >= 60 else f"{minutes}m" * (minutes > 0)
    return f"{sign}{whole}{Decimal(rest) / 10**9:f}s"


def quantity_bytes(text: str) -> int:
    match = re.fullmatch(_QUANTITY, text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 512, 4k or 2Mi")
    number, decimal, binary, exponent = match.groups()
    if binary:
        return math.ceil(Decimal(number) * (1024 << 10 * "KMGTPE".index(binary)))
    power = 3 * ("kMGTPE".index(decimal) + 1) if decimal else int(exponent or 0)
    return math.ceil(Decimal(number).scaleb(power))


def parse_quantity(text: str) -> Quantity:
    quantity_bytes(text)
    return Quantity(text)


def parse_host_port(text: str) -> tuple[Address, int]:
    match = re.fullmatch(r"(?:\[([^\]]*)\]|([^:]*)):([0-9]{1,9})", text)
    if not match:
        raise ValueError(f"{text!r} is not IP:port or [IPv6]:port")
    address, port = parse_address(match[1] or match[2] or ""), int(match[3])
    if not 1 <= port <= 65535:
        raise ValueError(f"the port of {text!r} is not between 1 and 65535")
    return address, port


def with_default_port(text: str, port: int) -> str:
    """Complete a bare IP address, and leave anything else for validation to judge."""
    try:
        parse_address(text)
    except ValueError:
        return text
    return f"[{text}]:{port}" if ":" in text else f"{text}:{port}"
