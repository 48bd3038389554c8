"""What a connection is expected to do, and whether it did."""

from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

from msgspec import Struct

from simulator.model.outcome import Outcome, Verdict

# So that 33.3 may stand for a third.
_ROUNDING = 0.0005
_DEVIATIONS = 6


class Expectation(Struct, frozen=True, kw_only=True):
    """A field that is None is not checked. An endpoint is `IP` (any port) or `IP:PORT`."""

    verdict: Verdict = Verdict.DELIVERED
    endpoints: frozenset[str] | None = None
    # The name of an earlier connection that reached the only endpoint allowed.
    same_as: str | None = None
    # For all endpoints, or the ones that see a masqueraded source.
    masqueraded: bool | frozenset[str] | None = None
    source: str | None = None
    # Of all connections, for each of some groups of endpoints.
    shares: Mapping[frozenset[str], float] = {}
    # The scenario's names for addresses, for messages.
    names: Mapping[str, str] = {}

    def faults(self, outcomes: Sequence[Outcome], *, complete: bool) -> list[str]:
        """What is wrong with the outcomes. Unless `complete`, an endpoint may be missing."""
        if {outcome.verdict for outcome in outcomes} != {self.verdict}:
            got = ", ".join(sorted({self._ending(outcome) for outcome in outcomes}))
            return [f"expected {self._summary()}, got {got or 'no outcome'}"]
        faults = [fault for outcome in outcomes for fault in self._faults_of(outcome)]
        if complete and (missing := self.missing(outcomes)):
            faults.append(f"never reached {self._listed(missing)}")
        return sorted(set(faults))

    def wrong_shares(self, outcomes: Sequence[Outcome], sample: int | None) -> Iterator[str]:
        """The probabilities are exact, or else were measured on so many connections."""
        for group, share in self.shares.items():
            found = sum(each.probability for each in outcomes if group & _forms(each))
            noise = _DEVIATIONS * sqrt(share * (1 - share) / sample) if sample else 0
            if abs(found - share) > _ROUNDING + noise:
                yield f"{self._listed(group)} got {found:.1%}, expected {share:.1%}"

    def missing(self, outcomes: Sequence[Outcome]) -> frozenset[str]:
        reached = {form for outcome in outcomes for form in _forms(outcome)}
        return (self.endpoints or frozenset()) - reached

    def _faults_of(self, outcome: Outcome) -> list[str]:
        if outcome.destination is None:
            return []
        endpoint, seen = self._name(outcome.destination), self._name(outcome.source or "")
        if self.endpoints is not None and not self.endpoints & _forms(outcome):
            return [f"reached {endpoint}, expected {self._listed(self.endpoints)}"]
        masqueraded = self.masqueraded
        if isinstance(masqueraded, frozenset):
            masqueraded = bool(masqueraded & _forms(outcome))
        if masqueraded is not None and masqueraded != outcome.masqueraded:
            wanted = "a masqueraded address" if masqueraded else "the sender's address"
            return [f"{endpoint} saw {seen}, expected {wanted}"]
        if self.source is not None and self.source != outcome.source:
            return [f"{endpoint} saw {seen}, expected {self._name(self.source)}"]
        return []

    def _summary(self) -> str:
        return f"delivered to {self._listed(self.endpoints)}" if self.endpoints else self.verdict

    def _ending(self, outcome: Outcome) -> str:
        if outcome.verdict is Verdict.DELIVERED and outcome.destination:
            return f"delivered to {self._name(outcome.destination)}"
        return outcome.verdict

    def _listed(self, endpoints: frozenset[str]) -> str:
        return ", ".join(sorted(map(self._name, endpoints)))

    def _name(self, endpoint: str) -> str:
        name = self.names.get(endpoint) or self.names.get(_host(endpoint))
        return f"{name} ({endpoint})" if name else endpoint


def _host(endpoint: str) -> str:
    return endpoint.rpartition(":")[0].strip("[]")


def _forms(outcome: Outcome) -> set[str]:
    return {outcome.destination, _host(outcome.destination)} if outcome.destination else set()
