"""Checks of single fields, with the API server's rules."""

import re
from collections.abc import Hashable, Iterable, Sequence

from proxy.net import Address, Cidr, Transport, is_loopback, parse_address
from simulator.inputs.wording import quoted, suggestion

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_PORT_NAME = re.compile(r"(?=.*[a-z])[a-z0-9]+(?:-[a-z0-9]+)*")
_LABEL_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD_RULE = "at most 63 letters, digits, and inner hyphens, underscores and dots"
_LINK_LOCAL = [
    Cidr.parse(text) for text in ("169.254.0.0/16", "224.0.0.0/24", "fe80::/10", "ff02::/16")
]
PROTOCOLS = tuple(protocol.name for protocol in Transport)


class FieldError(ValueError):
    """What is wrong with one field. Whoever catches it knows the object and the file."""

    def __init__(self, reason: str, *field: str | int) -> None:
        super().__init__(reason)
        self.field = field


def require(condition: object, reason: str, *field: str | int) -> None:
    if not condition:
        raise FieldError(reason, *field)


def one_of(value: str | None, allowed: Sequence[str], *field: str | int) -> None:
    """An empty value passes, since it stands for the default."""
    if value and value not in allowed:
        choices = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise FieldError(f"{quoted(value)} is not {choices}{suggestion(value, allowed)}", *field)


def dns_label(name: str, *field: str | int) -> None:
    if len(name) > 63 or not _DNS_LABEL.fullmatch(name):
        rule = "at most 63 lower-case letters, digits and inner hyphens"
        raise FieldError(f"{quoted(name)} is not a valid name: use {rule}", *field)


def dns_name(name: str, *field: str | int) -> None:
    if len(name) > 253 or not _DNS_NAME.fullmatch(name):
        rule = "at most 253 lower-case letters, digits, and inner hyphens and dots"
        raise FieldError(f"{quoted(name)} is not a valid name: use {rule}", *field)


def label_key(key: str, *field: str | int) -> None:
    prefix, slash, name = key.rpartition("/")
    if slash:
        dns_name(prefix, *field)
    if not _LABEL_WORD.fullmatch(name):
        raise FieldError(f"{quoted(name)} is not a valid key: use {_WORD_RULE}", *field)


def label_value(value: str, *field: str | int) -> None:
    if value and not _LABEL_WORD.fullmatch(value):
        raise FieldError(f"{quoted(value)} is not a label's value: use {_WORD_RULE}", *field)


def port_number(number: int, *field: str | int) -> None:
    if not 0 < number < 65536:
        raise FieldError(f"must be from 1 to 65535, not {quoted(number)}", *field)


def port_name(name: str, *field: str | int) -> None:
    if len(name) > 15 or not _PORT_NAME.fullmatch(name):
        rule = "use at most 15 lower-case letters, digits and inner hyphens"
        advice = "remove the quotes" if name.isdigit() else rule
        raise FieldError(f"{quoted(name)} is not a port's name: {advice}", *field)


def address(text: str, *field: str | int) -> Address:
    try:
        return parse_address(text)
    except ValueError:
        raise FieldError(f"{quoted(text)} is not an IP address", *field) from None


def routable_address(text: str, *field: str | int) -> Address:
    parsed = address(text, *field)
    if is_loopback(parsed) or not any(parsed) or any(parsed in each for each in _LINK_LOCAL):
        raise FieldError(f"{text} is a loopback, link-local or unspecified address", *field)
    return parsed


def cidr(text: str, *field: str | int) -> Cidr:
    try:
        return Cidr.parse(text)
    except ValueError:
        raise FieldError(f"{quoted(text)} is not a CIDR, such as 10.0.0.0/8", *field) from None


def distinct(values: Iterable[Hashable], what: str, *field: str | int) -> None:
    """`values` has an entry for each item of the list at `field`, or None to pass it over."""
    seen = set()
    for index, value in enumerate(values):
        if value is not None and value in seen:
            raise FieldError(f"an earlier entry has the same {what}", *field, index)
        seen.add(value)
