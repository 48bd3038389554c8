"""How one connection differs between two sides, as far as a client could tell."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.settings import WINDOWS_MODE
from simulator.diff.side import Side
from simulator.inputs.wording import some_of
from simulator.model.outcome import Outcome, Verdict
from simulator.verify.cases import Case, Source
from simulator.verify.kinds import Kin
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.endpoints import any_usable, local_pool


class Change(Struct, frozen=True):
    case: Case
    # The same words for every connection that changes in the same way.
    summary: str
    detail: str
    before: Sequence[Outcome]
    after: Sequence[Outcome]
    # Something that worked stops working.
    is_regression: bool = False
    # All that `detail` would list, if it had room.
    in_full: Sequence[object] = ()
    # If it is inferred for the other nodes of this kind, and not walked on them.
    kin: Kin | None = None

    @property
    def count(self) -> int:
        return 1 + (self.kin.peers if self.kin else 0)

    @property
    def first_node(self) -> str:
        return next(self.kin.members()) if self.kin else self.case.node


def changes_of(case: Case, old: Side, new: Side) -> Iterator[Change]:
    before, after = ([replace(e, hops=()) for e in side.outcomes(case)] for side in (old, new))
    if _verdicts(before) != _verdicts(after):
        summary = f"{_verdicts(before)} -> {_verdicts(after)}"
        is_worse = _delivered(after) < _delivered(before) and _is_missed(case, old, new)
        yield Change(case, summary, _coming_or_going(case, old, new), before, after, is_worse)
        return
    had, has = old.shares(before), new.shares(after)
    gained, lost = sorted(has.keys() - had.keys()), sorted(had.keys() - has.keys())
    if gained or lost:
        how = "other" if gained and lost else "more" if gained else "fewer"
        parts = [
            f"{word} {some_of(names)}" for word, names in (("+", gained), ("-", lost)) if names
        ]
        yield Change(
            case,
            f"reaches {how} endpoints",
            "; ".join(parts),
            before,
            after,
            in_full=(gained, lost),
        )
    elif (old.is_split(case) or new.is_split(case)) and (moves := _moves(had, has)):
        yield Change(
            case, "endpoints get other shares", some_of(moves), before, after, in_full=moves
        )
    was, now = old.endpoints(before), new.endpoints(after)
    seen = {(was[name], now[name]) for name in was.keys() & now.keys() if was[name] != now[name]}
    for first, second in sorted(seen):
        yield Change(case, f"endpoints see {first} -> {second}", "", before, after)


def _moves(had: dict[str, float], has: dict[str, float]) -> list[str]:
    """The largest first."""
    steps = {name: round(abs(has[name] - had[name]), 6) for name in sorted(had)}
    moved = sorted(filter(steps.__getitem__, steps), key=steps.__getitem__, reverse=True)
    return [f"{name} {100 * had[name]:.3g}% -> {100 * has[name]:.3g}%" for name in moved]


def _delivered(outcomes: Sequence[Outcome]) -> float:
    return round(sum(each.probability for each in outcomes if each.verdict is Verdict.DELIVERED), 4)


def _is_missed(case: Case, old: Side, new: Side) -> bool:
    """Whether a Service's client would notice that the connection fails."""
    frontend = new.frontend(case)
    # A load balancer's health check finds the nodes that have no endpoint.
    is_steered_away = (
        frontend is not None
        and case.target in (Kind.LOAD_BALANCER, Kind.NODE_PORT)
        and bool(frontend.offer.service.spec.health_check_node_port)
        and any_usable(frontend.offer.endpoints)
        and not local_pool(frontend.offer.endpoints, case.node)
        and case.source in (Source.OUTSIDE, Source.ALLOWED, Source.OTHER_POD)
    )
    return old.frontend(case) is not None and not is_steered_away


def _coming_or_going(case: Case, old: Side, new: Side) -> str:
    """Or a Service port that moves would seem both to break and to be mended."""
    probe = case.probe
    if bool(old.frontend(case)) == bool(new.frontend(case)):
        return ""
    fate, other = ("gone", new) if old.frontend(case) else ("new", old)
    if case.target.startswith(Kind.NODE_PORT) or probe.address in other.catalog.addresses:
        return f"port {probe.port}/{probe.protocol.name} is {fate}"
    return f"the address is {fate}"


def _verdicts(outcomes: Sequence[Outcome]) -> str:
    present = {outcome.verdict for outcome in outcomes}
    return " or ".join(verdict for verdict in Verdict if verdict in present)


def affinity_changes(visits: Sequence[Case], old: Side, new: Side) -> Iterator[Change]:
    first = visits[0]
    comparable = [case for case in visits if all(_same_choice(first, case, s) for s in (old, new))]
    for side in (old, new):
        side.simulation.send(first.probe)
    for case in comparable:
        before, after = old.simulation.trace(case.probe), new.simulation.trace(case.probe)
        was, now = _stickiness(case, before, old), _stickiness(case, after, new)
        if was != now:
            who = "a returning client" if case is first else f"a client of the {first.target}"
            yield Change(case, f"{who} {was} -> {now}", "", before, after)


def _same_choice(first: Case, other: Case, side: Side) -> bool:
    """Whether both choose among the same endpoints, so that any pin suits both."""
    one, two = (
        {each.destination for each in side.simulation.trace(c.probe)} for c in (first, other)
    )
    return one == two and len(one) > 1


def _stickiness(case: Case, outcomes: Sequence[Outcome], side: Side) -> str:
    if len(outcomes) > 1:
        return "is balanced anew"
    if side.simulation.mode_on(case.node) == WINDOWS_MODE:
        return "keeps its endpoint until the endpoints change"
    frontend = side.frontend(case)
    seconds = (frontend.offer.affinity_seconds or 0) if frontend else case.affinity_seconds
    return f"keeps its endpoint for {seconds} s"
