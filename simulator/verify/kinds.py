"""Sorts the nodes into kinds for each Service, so that one of a kind speaks for the rest."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Family
from simulator.verify.likeness import Divide, Likeness


class Kin(Struct, frozen=True, eq=False):
    """Nodes that must treat one Service alike, in one family."""

    family: Family
    # The one that is walked.
    node: str
    # How many others there are.
    peers: int = 0
    # Whether they have endpoints or addresses of the Service, each its own.
    is_tied: bool = False
    # The members are those `among`, `but` for these. Thousands of Services share the first list.
    among: Sequence[str] = ()
    but: Container[str] = ()

    def members(self) -> Iterator[str]:
        """In the cluster's order."""
        return (each for each in self.among if each not in self.but)

    def others(self) -> list[str]:
        return [each for each in self.members() if each != self.node]

    def each_other(self) -> list["Kin"]:
        return [Kin(self.family, node) for node in self.others()]


class _Parts(Struct):
    members: list[list[str]]
    number_of: dict[str, int]


class Kinds:
    def __init__(
        self, sides: Sequence[Likeness], nodes: Collection[str] = (), apart: Container[str] = ()
    ) -> None:
        """Of `nodes`, or else all, and alike on every side. Those `apart` are like no other."""
        self._sides = sides
        self._apart = apart
        self._nodes: dict[Family, list[str]] = {family: [] for family in Family}
        for place in sides[0].sites:
            if all(place in side.sites for side in sides) and (not nodes or place[0] in nodes):
                self._nodes[place[1]].append(place[0])
        self._parts: dict[Hashable, _Parts] = {}
        names = dict.fromkeys(name for name, _ in sides[0].sites)
        self._places = {name: place for place, name in enumerate(names)}

    def nodes_in(self, families: Collection[Family]) -> list[str]:
        return self._in_order({node for family in families for node in self._nodes[family]})

    def of(self, keys: Sequence[Key], family: Family) -> list[Kin]:
        """For the first Service, where the others may take its addresses."""
        parts = self._parted(family, tuple(side.divide(keys, family) for side in self._sides))
        ties = {n: t for n, t in self._ties(keys, family).items() if n in parts.number_of}
        tied: dict[Hashable, list[str]] = defaultdict(list)
        for node in self._in_order(ties):
            tied[parts.number_of[node], ties[node]].append(node)
        # Each Service picks another, so that between them they cover every place in a pool.
        turn = zlib.crc32(keys[0].encode())
        kins = [
            Kin(family, each[turn % len(each)], len(each) - 1, True, each) for each in tied.values()
        ]
        kins += _untied(family, parts, ties.keys())
        return sorted(kins, key=lambda kin: self._places[kin.node])

    def _in_order(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=self._places.__getitem__)

    def _parted(self, family: Family, divides: tuple[Divide, ...]) -> _Parts:
        if (family, divides) not in self._parts:
            members: dict[Hashable, list[str]] = defaultdict(list)
            for node in self._nodes[family]:
                pairs = zip(self._sides, divides, strict=True)
                parts = tuple(side.part_of(node, family, divide) for side, divide in pairs)
                views = (a.view_of(b, node, family) for a, b in permutations(self._sides, 2))
                members[node if node in self._apart else (*parts, *views)].append(node)
            number_of = {node: n for n, nodes in enumerate(members.values()) for node in nodes}
            self._parts[family, divides] = _Parts(list(members.values()), number_of)
        return self._parts[family, divides]

    def _ties(self, keys: Sequence[Key], family: Family) -> Mapping[str, Hashable]:
        """How many things of each nature a node has, whichever things they are."""
        natures: dict[str, dict[Hashable, list[Hashable]]] = defaultdict(lambda: defaultdict(list))
        for number, side in enumerate(self._sides):
            for node, name, nature in side.ties(keys, family):
                natures[node][name].append((number, nature))
        return {
            node: frozenset(Counter(map(tuple, things.values())).items())
            for node, things in natures.items()
        }


def _untied(family: Family, parts: _Parts, tied: Collection[str]) -> Iterator[Kin]:
    """The first of each part is walked, so that a few nodes serve for most Services."""
    taken, but = Counter(parts.number_of[node] for node in tied), frozenset(tied)
    for number, members in enumerate(parts.members):
        if count := len(members) - taken[number]:
            first = next(node for node in members if node not in but)
            yield Kin(family, first, count - 1, False, members, but)
