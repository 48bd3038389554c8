"""Reads the two rules that upstream writes for each endpoint, which are most of a large dump."""

import re
import socket

from proxy.kernel.nftables.rules import Compare, Concat, Dnat, Field, Rule, is_protocol, jump
from proxy.net import Family, Transport

_HAIRPIN = re.compile(r"ip saddr ([\d.]+) jump ([\w-]+)").fullmatch
_TRANSLATION = re.compile(r"meta l4proto (tcp|udp) dnat to ([\d.]+):([1-9][0-9]{0,4})").fullmatch
_IS_PROTOCOL = {each.label: is_protocol(each) for each in Transport}


def read_endpoint_rule(text: str, family: Family) -> Rule | None:
    """The same as `read_rule` gives, or None to leave it to that."""
    if family is not Family.IPV4:
        return None
    try:
        if found := _HAIRPIN(text):
            return Rule((Compare(Field.IP_SADDR, _address(found[1])), jump(found[2])))
        if found := _TRANSLATION(text):
            target = Concat((_address(found[2]), int(found[3]).to_bytes(2)))
            return Rule((_IS_PROTOCOL[found[1]], Dnat(target)))
    except (OSError, OverflowError):
        pass
    return None


def _address(text: str) -> bytes:
    return socket.inet_pton(socket.AF_INET, text)
