"""iptables matches for where a packet comes from."""

from typing import TypeAlias

from proxy.kernel.iptables import rules as r
from proxy.net import Cidr
from proxy.plan.model import PodInterface, Source

Matches: TypeAlias = tuple[r.Match, ...]


def coming_from(place: Cidr | PodInterface) -> Matches:
    if isinstance(place, PodInterface):
        return (_arriving_on(place, negated=False),)
    # iptables would list a /0 as no match at all.
    return (r.Source(place),) if place.length else ()


def not_coming_from(place: Cidr | PodInterface | None) -> Matches | None:
    """None if no packet fits, and the rule must be left out: iptables-nft refuses a negated /0."""
    if place is None:
        return ()
    if isinstance(place, PodInterface):
        return (_arriving_on(place, negated=True),)
    return (r.Source(place, negated=True),) if place.length else None


def from_source(source: Source, pods: Cidr | PodInterface | None) -> Matches | None:
    """One of `Routes.cases`, once those before it have failed. None if no packet fits."""
    if source is Source.POD:
        return coming_from(pods) if pods else None
    return (r.AddressType(r.Side.SOURCE),) if source is Source.NODE else ()


def from_sources(sources: frozenset[Source], pods: Cidr | PodInterface | None) -> Matches | None:
    """What `Routes.masqueraded` or `dropped` gives, in one rule. None if no packet fits."""
    matches = () if Source.POD in sources else not_coming_from(pods)
    if not sources or matches is None:
        return None
    if (Source.NODE in sources) == (Source.OUTSIDE in sources):
        return matches
    return (*matches, r.AddressType(r.Side.SOURCE, negated=Source.OUTSIDE in sources))


def _arriving_on(interface: PodInterface, negated: bool) -> r.Match:
    return r.InInterface(interface.name + "+" * interface.is_prefix, negated=negated)
