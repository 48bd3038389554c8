"""One way through a walk's random choices.

A walk is plain code that runs once for each branch. Each run repeats the choices of the run before
it, up to the last that has an option left, so a walk must depend on nothing but those choices and
on state that it leaves alone. What it would write is held here until the branch is committed.
"""

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from simulator.model.outcome import Hop

K = TypeVar("K")
V = TypeVar("V")


class _Step(Struct, gc=False):
    value: Any
    # How many options there are after the one taken.
    remaining: int = 0


class Branch:
    __slots__ = ("_effects", "_position", "_steps", "_writes", "hops", "probability", "unanswered")

    def __init__(self, steps: list[_Step] | None = None) -> None:
        self.probability = 1.0
        self.hops: list[Hop] = []
        # How many of the flows that it met have yet to see a reply.
        self.unanswered = 0
        self._steps = steps or []
        self._position = 0
        self._writes: dict[tuple[int, Any], tuple[MutableMapping[Any, Any], Any]] = {}
        self._effects: list[Callable[[], object]] = []

    def choose(self, count: int) -> int:
        """An integer from 0 up to `count`, each as likely as the others."""
        self.probability /= count
        return self._option(count)

    def choose_weighted(self, probabilities: Sequence[float]) -> int:
        """An index into `probabilities`, which are all positive and sum to 1."""
        index = self._option(len(probabilities))
        self.probability *= probabilities[index]
        return index

    def chance(self, probability: float) -> bool:
        if not 0 < probability < 1:
            return probability >= 1
        return self.choose_weighted((probability, 1 - probability)) == 0

    def once(self, compute: Callable[[], V]) -> V:
        """Share a result among the branches that part after this point.

        It keeps a long scan from being repeated for every endpoint. `compute` must change
        nothing, record nothing and choose nothing.
        """
        if self._position == len(self._steps):
            self._steps.append(_Step(compute()))
        result: V = self._steps[self._position].value
        self._position += 1
        return result

    def read(self, store: MutableMapping[K, V], key: K) -> V | None:
        """An entry of state that outlives packets, as this branch has left it."""
        written = self._writes.get((id(store), key))
        return written[1] if written else store.get(key)

    def write(self, store: MutableMapping[K, V], key: K, value: V | None) -> None:
        """Set an entry, or with None delete it. Only this branch sees that until `commit`."""
        self._writes[id(store), key] = store, value

    def on_commit(self, effect: Callable[[], object]) -> None:
        self._effects.append(effect)

    def commit(self) -> None:
        """Make this the branch that happened."""
        for (_, key), (store, value) in self._writes.items():
            if value is None:
                store.pop(key, None)
            else:
                store[key] = value
        for effect in self._effects:
            effect()

    def following(self) -> "Branch | None":
        """The next branch to walk, once this one has ended."""
        steps = self._steps
        while steps and not steps[-1].remaining:
            steps.pop()
        if not steps:
            return None
        steps[-1].value += 1
        steps[-1].remaining -= 1
        return Branch(steps)

    def _option(self, count: int) -> int:
        if self._position == len(self._steps):
            self._steps.append(_Step(0, count - 1))
        option: int = self._steps[self._position].value
        self._position += 1
        return option
