"""Destinations as strings of digits, such that those with a common prefix fit one rule's matches.

A key is an address in hexadecimal, then a letter for the protocol, then a port in hexadecimal.
It may lack the address, or all but the address.
"""

from proxy.kernel.iptables.rules import (
    Destination,
    IpProtocol,
    Match,
    OriginalAddress,
    OriginalPort,
    Port,
    Source,
    in_listed_order,
)
from proxy.net import Address, Cidr, Transport

_PROTOCOLS = {protocol.name[0]: protocol for protocol in Transport}
_PORT_DIGITS = 4


def port_key(address: Address | None, protocol: Transport, port: int) -> str:
    return f"{address.hex() if address else ''}{protocol.name[0]}{port:04x}"


def prefix_matches(prefix: str, address_size: int) -> tuple[Match, ...]:
    """Matches for just the destinations whose keys start with `prefix`."""
    width = 2 * address_size
    address, letter, port = prefix[:width], prefix[width : width + 1], prefix[width + 1 :]
    matches: list[Match] = []
    if address:
        matches.append(Destination(_network(address, address_size)))
    if letter:
        matches.append(IpProtocol(_PROTOCOLS[letter]))
    if port:
        lowest, highest = (int(port.ljust(_PORT_DIGITS, digit), 16) for digit in "0f")
        matches.append(Port(_PROTOCOLS[letter], lowest, highest))
    return tuple(matches)


def original_matches(prefix: str, address_size: int) -> tuple[Match, ...]:
    """The same for where a connection was first sent, before it was translated."""
    return in_listed_order(*map(_before_translation, prefix_matches(prefix, address_size)))


def _before_translation(match: Match) -> Match:
    match match:
        case Destination(cidr):
            return OriginalAddress(cidr)
        case Port(_, first, last):
            return OriginalPort(first, last)
    return match


def hairpin_matches(prefix: str, address_size: int) -> tuple[Match, ...]:
    """The source must start with `prefix` too, so a packet leaves a tree where its ends differ."""
    network = _network(prefix, address_size)
    return Source(network), Destination(network)


def _network(digits: str, address_size: int) -> Cidr:
    return Cidr(bytes.fromhex(digits.ljust(2 * address_size, "0")), 4 * len(digits))
