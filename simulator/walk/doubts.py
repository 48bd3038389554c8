"""Walks every branch, and compares the ways on from each point that the input leaves open.

Where a guess was made, its endings stand, and those that another answer would change say so. Where
there is nothing to guess by, only the endings that both ways share stand, and the rest is unknown.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TypeAlias

from msgspec.structs import replace

from simulator.inputs.wording import some_of
from simulator.model.cluster import InputError
from simulator.model.outcome import Outcome, Verdict
from simulator.walk.branch import Branch

Walked: TypeAlias = tuple[Branch, Outcome]
_Ending: TypeAlias = tuple[Verdict, str | None, str | None]

_MAX_BRANCHES = 100_000
_ROUNDING = 1e-9


def explore(walk: Callable[[Branch], Outcome]) -> list[Walked]:
    """The probabilities of the outcomes sum to 1."""
    return _settled(every_way(walk), 0)


def every_way(walk: Callable[[Branch], Outcome]) -> list[Walked]:
    """With those that are walked only for comparison."""
    walked: list[Walked] = []
    branch: Branch | None = Branch(explores=True)
    while branch is not None:
        if len(walked) == _MAX_BRANCHES:
            raise InputError(
                f"the rules' random choices give over {_MAX_BRANCHES:,} ways to follow"
            )
        walked.append((branch, walk(branch)))
        branch = branch.following()
    return walked


def _settled(walked: list[Walked], depth: int) -> list[Walked]:
    """These branches have their first `depth` choices in common."""
    if len(walked) == 1 or not any(branch.doubts for branch, _ in walked):
        return walked
    parted = [list(way) for _, way in groupby(walked, lambda each: each[0].path[depth])]
    ways = [_settled(way, depth + 1) for way in parted]
    doubt = walked[0][0].doubts.get(depth)
    if doubt is None:
        return [each for way in ways for each in way]
    if doubt.is_guess:
        return _guessed(doubt.text, ways)
    if len(ways) == 1:
        return ways[0]
    missed, matched = (_summary(way, depth) for way in parted[:2])
    return _agreed(ways, f"it is {matched} if that matches, and {missed} if not")


def _guessed(caveat: str, ways: Sequence[list[Walked]]) -> list[Walked]:
    kept = _kept(ways)
    return [
        (branch, replace(outcome, caveats=(*outcome.caveats, caveat)))
        if kept[_ending(outcome)] < 1 - _ROUNDING
        else (branch, outcome)
        for branch, outcome in ways[0]
    ]


def _agreed(ways: Sequence[list[Walked]], either: str) -> list[Walked]:
    """The ways are those of a miss, a match, and giving up."""
    missed, matched, [(last, unknown)] = ways
    kept = _kept((missed, matched))
    agreed = [
        (branch, replace(outcome, probability=outcome.probability * kept[_ending(outcome)]))
        for branch, outcome in missed
        if kept[_ending(outcome)] > _ROUNDING
    ]
    rest = unknown.probability - sum(outcome.probability for _, outcome in agreed)
    if rest < _ROUNDING:
        return agreed
    return [*agreed, (last, replace(unknown, probability=rest, caveats=(*unknown.caveats, either)))]


def _kept(ways: Sequence[list[Walked]]) -> dict[_Ending, float]:
    """For each ending of the first way, how much of it every way has."""
    first, *others = all_shares = [dict[_Ending, float]() for _ in ways]
    for shares, way in zip(all_shares, ways, strict=True):
        for _, outcome in way:
            shares[_ending(outcome)] = shares.get(_ending(outcome), 0) + outcome.probability
    return {
        ending: min([share, *(each.get(ending, 0) for each in others)]) / share if share else 1
        for ending, share in first.items()
    }


def _ending(outcome: Outcome) -> _Ending:
    return outcome.verdict, outcome.destination, outcome.source


def _summary(way: list[Walked], depth: int) -> str:
    """Its endings, if every later guess holds and every later match misses."""
    words = {
        f"delivered to {each.destination}{' masqueraded' * bool(each.masqueraded)}"
        if each.destination
        else each.verdict: None
        for branch, each in way
        if not any(branch.path[place] for place in branch.doubts if place > depth)
    }
    return some_of(words, 2).replace(", ", " or ") or Verdict.UNKNOWN
