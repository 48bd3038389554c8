"""Holds `source-hash` to its promises, without knowing its arithmetic."""

from collections.abc import Iterable
from math import ceil, log
from typing import NamedTuple

from proxy.net import Address, format_address, format_host_port
from simulator.model.outcome import Action, Outcome
from simulator.verify.cases import Case
from simulator.verify.oracle.predict import Draw

# An endpoint may have so many times its fair share of addresses.
_UNEVENNESS = 1.2
_CHANCE_OF_A_FALSE_ALARM = 1e-9
_MOST_CLIENTS = 200


class Pick(NamedTuple):
    """The address that a node saw, and the endpoint that it chose for it."""

    node: str
    client: Address
    endpoint: str


def pick_in(outcome: Outcome) -> Pick | None:
    for hop in outcome.hops:
        if hop.action is Action.DNAT:
            return Pick(hop.node, hop.header.source, format_host_port(*hop.header[2:]))
    return None


class Picks:
    """Each client's endpoint in each pool, as the first node to be asked chose it."""

    def __init__(self) -> None:
        self._firsts: dict[object, tuple[Case, Pick]] = {}

    def disagreement(self, case: Case, draw: Draw, pick: Pick) -> str:
        pool = frozenset(draw.items())
        first, earlier = self._firsts.setdefault((case.subject, pool, pick.client), (case, pick))
        if earlier.endpoint == pick.endpoint:
            return ""
        return (
            f"expected {format_address(pick.client)} to hash to {earlier.endpoint}, as it does at "
            f"the {first.target} on {earlier.node}; got {pick.endpoint}"
        )


def clients_that_must_part(shares: Iterable[float]) -> int:
    """So many can't all get one endpoint by chance. 0 if that would take too many."""
    likeliest = _UNEVENNESS * max(shares)
    count = ceil(log(_CHANCE_OF_A_FALSE_ALARM, likeliest)) + 1 if likeliest < 1 else 0
    return count if count <= _MOST_CLIENTS else 0
