"""Compares the endings that the simulator predicts with those that real sockets meet."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import NamedTuple

from msgspec import Struct

from e2e.lab.network import Network
from e2e.lab.probing import send_all
from proxy.net import format_address, format_host_port
from simulator.outcome import Outcome, Probe

# A probe is given up when its rarest ending had a chance of e^-25 to stay unseen.
_CERTAINTY = 25
# Sent even if all that was predicted has been seen, to show up what wasn't.
_FEWEST_TRIES_PER_ENDING = 6


class Ending(NamedTuple):
    verdict: str
    destination: str | None
    source: str | None

    @classmethod
    def of(cls, outcome: Outcome) -> "Ending":
        return cls(outcome.verdict, outcome.destination, outcome.source)

    def __str__(self) -> str:
        return f"{self.destination} from {self.source}" if self.destination else self.verdict


class Comparison(Struct):
    probe: Probe
    predicted: dict[Ending, float]
    seen: set[Ending] = set()
    tries: int = 0

    @property
    def agrees(self) -> bool:
        return self.seen == self.predicted.keys()

    @property
    def is_decided(self) -> bool:
        if self.tries < _FEWEST_TRIES_PER_ENDING * len(self.predicted):
            return False
        most_tries = math.ceil(_CERTAINTY / min(self.predicted.values()))
        return self.seen >= self.predicted.keys() or self.tries >= most_tries

    def __str__(self) -> str:
        probe, sender = self.probe, self.probe.sender
        who = (
            sender.pod or sender.node or f"{format_address(sender.address or b'')} via {sender.via}"
        )
        return (
            f"{who} -> {probe.protocol.name} {format_host_port(probe.address, probe.port)}: "
            f"predicted {sorted(map(str, self.predicted))}, "
            f"saw {sorted(map(str, self.seen))} in {self.tries} tries"
        )


def compare(
    network: Network,
    predictions: Mapping[Probe, Iterable[Outcome]],
    forget_clients: Callable[[], None] | None = None,
) -> list[Comparison]:
    """Repeat each probe until it has shown every predicted ending, or should have.

    Under session affinity a repeat tells nothing new. With `forget_clients`, which must clear it,
    each probe is sent once a round, and in a new order, since one may pin the next.
    """
    comparisons = [Comparison(probe, _shares(each)) for probe, each in predictions.items()]
    shuffler = Random(0)
    while undecided := [each for each in comparisons if not each.is_decided]:
        if forget_clients:
            forget_clients()
            shuffler.shuffle(undecided)
            _try(network, undecided)
        else:
            _try(network, [each for each in undecided for _ in range(_round_size(each))])
    return comparisons


def _round_size(comparison: Comparison) -> int:
    return _FEWEST_TRIES_PER_ENDING * len(comparison.predicted)


def _shares(outcomes: Iterable[Outcome]) -> dict[Ending, float]:
    shares: dict[Ending, float] = {}
    for outcome in outcomes:
        ending = Ending.of(outcome)
        shares[ending] = shares.get(ending, 0) + outcome.probability
    return shares


def _try(network: Network, comparisons: Sequence[Comparison]) -> None:
    outcomes = send_all(network, [each.probe for each in comparisons])
    for comparison, outcome in zip(comparisons, outcomes, strict=True):
        comparison.seen.add(Ending.of(outcome))
        comparison.tries += 1
