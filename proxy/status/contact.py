"""When each watch last heard from the API server, and so whether what we know is current."""

from collections.abc import Callable

from proxy.cluster.resources import SERVICES, SILENCE_SECONDS, SLICES


class Contact:
    """Services and slices are judged apart, since a role may be refused only one of them."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._heard_at = dict.fromkeys((SERVICES.kind, SLICES.kind), clock())
        self._failures = dict.fromkeys(self._heard_at, "the first list is not complete")

    def note(self, kind: str, failure: str) -> None:
        """An empty `failure` is a sign of life."""
        self._failures[kind] = failure
        if not failure:
            self._heard_at[kind] = self._clock()

    def ages(self) -> dict[str, float]:
        """By kind, the seconds since the last sign of life, or else since the start."""
        return {kind: self._clock() - moment for kind, moment in self._heard_at.items()}

    def doubts(self) -> list[str]:
        """The reasons to think that the cluster has changed without our knowledge."""
        return [
            f"{kind}s are not being followed: {self._failures[kind] or 'the API server is silent'}"
            for kind, age in self.ages().items()
            if self._failures[kind] or age > SILENCE_SECONDS
        ]
