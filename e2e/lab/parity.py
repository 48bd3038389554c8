"""Compares the endings that the simulator predicts with those that real sockets meet."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from e2e.lab.network import Network
from e2e.lab.probing import send_all
from proxy.cluster.objects import Service
from proxy.net import format_address, format_host_port
from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome, Probe
from simulator.running.simulation import Simulation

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
        return f"{self.destination} from {self.source}" if self.destination else str(self.verdict)


Shares: TypeAlias = dict[Ending, float]


class Comparison(Struct):
    probe: Probe
    predicted: Shares
    # False where affinity hides the other endings.
    can_see_all: bool = True
    seen: set[Ending] = set()
    tries: int = 0

    @property
    def agrees(self) -> bool:
        predicted = self.predicted.keys()
        return self.seen == predicted if self.can_see_all else self.seen <= predicted

    @property
    def round_size(self) -> int:
        return _FEWEST_TRIES_PER_ENDING * len(self.predicted)

    @property
    def is_decided(self) -> bool:
        if self.tries < self.round_size:
            return False
        if not self.can_see_all or self.seen - self.predicted.keys():
            return True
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
    simulation: Simulation,
    probes: Iterable[Probe],
    forget_clients: Callable[[], None] | None = None,
    amend: Callable[[Probe, Shares], Shares] = lambda probe, predicted: predicted,
) -> list[Comparison]:
    """Repeat each probe until it has shown every predicted ending, or should have.

    Under session affinity a repeat tells nothing new, unless `forget_clients` clears it.
    `amend` puts a known difference in place of a prediction.
    """
    plain: list[Comparison] = []
    sticky: list[Comparison] = []
    for probe in probes:
        each = Comparison(probe, amend(probe, _shares(simulation.trace(probe))))
        is_sticky = len(each.predicted) > 1 and _may_have_affinity(simulation.cluster, probe)
        each.can_see_all = not is_sticky or forget_clients is not None
        (sticky if is_sticky and forget_clients else plain).append(each)
    while undecided := [each for each in plain if not each.is_decided]:
        _try(network, [each for each in undecided for _ in range(each.round_size)])
    shuffler = Random(0)
    while forget_clients and (undecided := [each for each in sticky if not each.is_decided]):
        forget_clients()
        shuffler.shuffle(undecided)  # since one probe may pin the next
        _try(network, undecided)
    return plain + sticky


def services_at(cluster: Cluster, probe: Probe) -> Iterator[Service]:
    """Every Service that the probe could reach, and perhaps more."""
    for service in cluster.services.values():
        spec = service.spec
        ingress = [each.ip for each in service.status.load_balancer.ingress]
        addresses = (*spec.cluster_ips, *spec.external_ips, *ingress)
        ports = {port.node_port for port in spec.ports}
        if format_address(probe.address) in addresses:
            ports |= {port.port for port in spec.ports}
        if probe.port in ports or service.metadata.annotations.port_ranges:
            yield service


def _may_have_affinity(cluster: Cluster, probe: Probe) -> bool:
    return any(each.spec.session_affinity == "ClientIP" for each in services_at(cluster, probe))


def _shares(outcomes: Iterable[Outcome]) -> Shares:
    shares: Shares = {}
    for outcome in outcomes:
        ending = Ending.of(outcome)
        shares[ending] = shares.get(ending, 0) + outcome.probability
    return shares


def _try(network: Network, comparisons: Sequence[Comparison]) -> None:
    outcomes = send_all(network, [each.probe for each in comparisons])
    for comparison, outcome in zip(comparisons, outcomes, strict=True):
        comparison.seen.add(Ending.of(outcome))
        comparison.tries += 1
