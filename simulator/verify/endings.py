"""A walk's outcomes beside the oracle's endings."""

from collections import defaultdict
from collections.abc import Iterable

from simulator.model.outcome import Outcome
from simulator.verify.oracle.predict import Ending, Endings

# iptables holds a probability to 31 bits, and the errors of a long list of endpoints add up.
_TOLERANCE = 1e-5


def endings_of(outcomes: Iterable[Outcome], like: Endings) -> Endings:
    """Without the source, wherever `like` leaves it open."""
    endings: Endings = defaultdict(float)
    for outcome in outcomes:
        is_reply_lost = outcome.destination is None and outcome.hops[-1].is_reply
        ending = Ending(outcome.verdict, outcome.destination, outcome.source, is_reply_lost)
        if ending not in like and ending._replace(source=None) in like:
            ending = ending._replace(source=None)
        endings[ending] += outcome.probability
    return endings


def agree(expected: Endings, actual: Endings, *, is_spread: bool = True) -> bool:
    """Unless connections are spread evenly, any of the expected endings will do."""
    if not is_spread:
        return actual.keys() <= expected.keys()
    return actual.keys() == expected.keys() and all(
        abs(actual[ending] - share) < _TOLERANCE for ending, share in expected.items()
    )


def describe(endings: Endings, shown: int = 6) -> str:
    parts = [
        (f"{100 * share:.3g}% " if len(endings) > 1 else "")
        + ending.verdict
        + (f" to {ending.destination}" if ending.destination else "")
        + (f" from {ending.source}" if ending.source else "")
        + (" on the way back" if ending.is_reply_lost else "")
        for ending, share in sorted(endings.items(), key=str)
    ]
    more = [f"and {len(parts) - shown} more"] if len(parts) > shown else []
    return ", ".join(parts[:shown] + more)
