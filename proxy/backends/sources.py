"""iptables matches for where a packet comes from."""

from typing import TypeAlias

from proxy.kernel.iptables.rules import InInterface, Match, Source
from proxy.net import Cidr
from proxy.plan.model import PodInterface

Matches: TypeAlias = tuple[Match, ...]


def coming_from(place: Cidr | PodInterface) -> Matches:
    if isinstance(place, PodInterface):
        return (_arriving_on(place, negated=False),)
    # iptables would list a /0 as no match at all.
    return (Source(place),) if place.length else ()


def not_coming_from(place: Cidr | PodInterface | None) -> Matches | None:
    """None if no packet fits, and the rule must be left out: iptables-nft refuses a negated /0."""
    if place is None:
        return ()
    if isinstance(place, PodInterface):
        return (_arriving_on(place, negated=True),)
    return (Source(place, negated=True),) if place.length else None


def _arriving_on(interface: PodInterface, negated: bool) -> Match:
    return InInterface(interface.name + "+" * interface.is_prefix, negated=negated)
