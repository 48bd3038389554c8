"""Reads the annotations by which a Service asks for what kube-proxy doesn't offer."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from proxy.cluster.objects import Annotations, Service
from proxy.net import Transport
from proxy.plan.capabilities import Extra
from proxy.plan.model import PortRange
from proxy.plan.problems import INVALID_ANNOTATION, UNSUPPORTED, Problem

MAX_LENGTH = 4096
MAX_ITEMS = 32
MAX_SHARE = 10_000

_SHARE = re.compile(r"([a-z0-9.*?-]+)\s*=\s*([0-9]{1,9})\s*%?")
_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?(?:\s*/\s*(TCP|UDP|SCTP))?")


class Extras(Struct, frozen=True, gc=False):
    """Each field has the name of an `Extra`, and of the annotation's field in `Annotations`."""

    # Patterns for pods' names, with their shares.
    split: tuple[tuple[str, int], ...] = ()
    # Whether it is `source-hash`.
    balance: bool = False
    # Sorted, and no two of one protocol touch.
    port_ranges: tuple[tuple[Transport, PortRange], ...] = ()
    local_fallback: bool = False
    close_connections: bool = False

    def ranges_of(self, protocol: Transport) -> tuple[PortRange, ...]:
        return tuple(ports for each, ports in self.port_ranges if each is protocol)


NO_EXTRAS = Extras()
_NO_ANNOTATIONS = Annotations()


def read_extras(service: Service, honoured: frozenset[Extra], problems: list[Problem]) -> Extras:
    """One that is malformed, or that the mode can't honour, counts as absent."""
    if service.metadata.annotations == _NO_ANNOTATIONS:
        return NO_EXTRAS
    values = {}
    for extra, name, parse in _PARSERS:
        if (text := getattr(service.metadata.annotations, name)) is None:
            continue
        try:
            value = parse(_within_limit(text).strip())
        except ValueError as error:
            problems.append(ignored(service.key, extra, str(error), INVALID_ANNOTATION))
            continue
        if extra in honoured:
            values[name] = value
        elif value:
            reason = "this node's proxy mode can't honour it"
            problems.append(ignored(service.key, extra, reason, UNSUPPORTED))
    return Extras(**values) if values else NO_EXTRAS


def ignored(service: str, extra: Extra, reason: str, event: str) -> Problem:
    message = f"{reason}, so the Service works as if it were absent"
    return Problem("Service", service, extra.field, message, event)


def _within_limit(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over the limit of {MAX_LENGTH} characters")
    return text


def _items(text: str, pattern: re.Pattern[str], example: str) -> Iterator[re.Match[str]]:
    items = [item for each in re.split(r"[,\n]", text) if (item := each.strip())]
    if len(items) > MAX_ITEMS:
        raise ValueError(f"it has {len(items)} items, and the limit is {MAX_ITEMS}")
    for item in items or [""]:
        if not (match := pattern.fullmatch(item)):
            raise ValueError(f"{item[:80]!r} is not like {example}")
        yield match


def _split(text: str) -> tuple[tuple[str, int], ...]:
    shares: dict[str, int] = {}
    for match in _items(text, _SHARE, "web-canary-*=5, with a whole number as the share"):
        if int(match[2]) > MAX_SHARE:
            raise ValueError(f"the share {match[2]} is over the limit of {MAX_SHARE}")
        if match[1] in shares:
            raise ValueError(f"it has the pattern {match[1][:80]!r} twice")
        shares[match[1]] = int(match[2])
    return tuple(shares.items())


def _port_ranges(text: str) -> tuple[tuple[Transport, PortRange], ...]:
    written = []
    for match in _items(text.upper(), _RANGE, "10000-20000/UDP"):
        first, last = int(match[1]), int(match[2] or match[1])
        if not 0 < first <= last < 65536:
            raise ValueError(f"{match[0]!r} is not a rising range of ports from 1 to 65535")
        written.append((Transport[match[3] or "TCP"], PortRange(first, last)))
    joined: list[tuple[Transport, PortRange]] = []
    for protocol, ports in sorted(written):
        if joined and joined[-1][0] is protocol and ports.first <= joined[-1][1].last + 1:
            before = joined.pop()[1]
            joined.append((protocol, PortRange(before.first, max(before.last, ports.last))))
        else:
            joined.append((protocol, ports))
    return tuple(joined)


def _switch(on: str, off: str) -> Callable[[str], bool]:
    def parse(text: str) -> bool:
        if text.lower() not in (on, off):
            raise ValueError(f"{text[:80]!r} is not {on} or {off}")
        return text.lower() == on

    return parse


_PARSERS: list[tuple[Extra, str, Callable[[str], Any]]] = [
    (Extra.SPLIT, "split", _split),
    (Extra.BALANCE, "balance", _switch("source-hash", "random")),
    (Extra.PORT_RANGES, "port_ranges", _port_ranges),
    (Extra.LOCAL_FALLBACK, "local_fallback", _switch("true", "false")),
    (Extra.CLOSE_CONNECTIONS, "close_connections", _switch("true", "false")),
]
