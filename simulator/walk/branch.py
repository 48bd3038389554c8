"""One way through a walk's random choices, and through what its input leaves open.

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

# Each doubt may double the work, so those past this many stay unsettled. A random choice that
# comes before them all, as of an endpoint, earns a few more for each of its options.
_MAX_DOUBTS, _DOUBTS_PER_OPTION = 200, 8
_MISS, _MATCH, _GIVE_UP = range(3)


class _Step(Struct, gc=False):
    value: Any
    # How many options there are after the one taken.
    remaining: int = 0
    is_doubt: bool = False


class Doubt(Struct, frozen=True):
    text: str
    is_guess: bool


class Branch:
    __slots__ = (
        "_answers",
        "_effects",
        "_is_astray",
        "_position",
        "_spare_doubts",
        "_steps",
        "_writes",
        "caveats",
        "doubts",
        "hops",
        "path",
        "probability",
        "unanswered",
    )

    def __init__(self, steps: list[_Step] | None = None, explores: bool = False) -> None:
        """With `explores`, the branches part at doubts too, and `doubts.explore` merges them."""
        self.probability = 1.0
        self.hops: list[Hop] = []
        # What its ending rests on, in order.
        self.caveats: dict[str, None] = {}
        # Each option that it took, and the doubts among those, by their place.
        self.path: list[int] = []
        self.doubts: dict[int, Doubt] = {}
        # How many of the flows that it met have yet to see a reply.
        self.unanswered = 0
        self._answers: dict[object, int] = {}
        # A branch that is walked only for comparison doesn't question its own guesses.
        self._is_astray = not explores
        self._spare_doubts = _MAX_DOUBTS if explores else -1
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

    def guess(self, caveat: str, count: int = 2) -> int:
        """0 for what is assumed, or else the number of one of the other answers."""
        if caveat not in self._answers and not self._is_astray:
            self.doubts[len(self.path)] = Doubt(caveat, is_guess=True)
            self._answers[caveat] = self._option(count)
            self._is_astray = bool(self._answers[caveat])
        return self._answers.get(caveat, 0)

    def doubt(self, text: str, is_reply: bool) -> bool | None:
        """Whether a match that can't be decided is to fit. None if the walk must give up."""
        if (text, is_reply) not in self._answers:
            if self._position == len(self._steps):
                has_spare = self._spare_doubts > 0
                self._spare_doubts -= has_spare
                self._steps.append(_Step(_MISS, 2, True) if has_spare else _Step(_GIVE_UP, 0, True))
            self.doubts[len(self.path)] = Doubt(text, is_guess=False)
            self._answers[text, is_reply] = self._option(3)
            self._is_astray |= self._answers[text, is_reply] != _MISS
        answer = self._answers[text, is_reply]
        return None if answer == _GIVE_UP else answer == _MATCH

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
        branch = Branch(steps, explores=self._spare_doubts >= 0)
        if self._spare_doubts < _MAX_DOUBTS:
            is_earned = self._spare_doubts >= 0 and not any(step.is_doubt for step in steps)
            branch._spare_doubts = self._spare_doubts + _DOUBTS_PER_OPTION * is_earned
        return branch

    def _option(self, count: int) -> int:
        if self._position == len(self._steps):
            self._steps.append(_Step(0, count - 1))
        option: int = self._steps[self._position].value
        self._position += 1
        self.path.append(option)
        return option
