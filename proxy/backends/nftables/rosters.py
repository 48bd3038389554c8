"""Sets that lead ClusterIPs with few endpoints to their Sorter, in place of the verdict map.

Whenever a chain or a jump is added, the kernel validates the table, and visits every element of
every verdict map. It passes over plain sets. So the commonest shapes each have a roster of their
frontends, and a rule that tests it. A packet tries the rosters in turn, which is why they are few.
"""

from collections.abc import Iterable
from functools import lru_cache

from proxy.backends.nftables.pools import Sorter
from proxy.backends.nftables.sets import Door
from proxy.backends.nftables.shapes import SetShape, Shape
from proxy.kernel.nftables.api import Chain, Elements, SetSpec, Table
from proxy.kernel.nftables.rules import InSet, Rule, goto, rule
from proxy.net import Family

ROSTERS = "rosters"
LARGEST_ON_ROSTER = 16

_PREFIX = "roster-"
_SMALL_POOLS = {((1, size),) for size in range(1, LARGEST_ON_ROSTER + 1)}


class Roster(SetShape, frozen=True, cache_hash=True):
    sorter: Sorter

    def needs(self) -> tuple[Shape, ...]:
        return (self.sorter,)

    def spec(self, family: Family) -> SetSpec:
        return SetSpec(Door.ADDRESS.key(family))

    def rule(self, family: Family) -> Rule:
        return rule(InSet(Door.ADDRESS.key(family), self.name), goto(self.sorter.name))


@lru_cache(maxsize=4096)
def roster_of(sorter: Sorter) -> Roster | None:
    is_small = all(pick.groups in _SMALL_POOLS for pick in sorter.picks)
    return Roster(_PREFIX + sorter.name, sorter) if is_small else None


def is_roster(set_name: str) -> bool:
    return set_name.startswith(_PREFIX)


def roster_chain(rosters: Iterable[Roster], family: Family) -> Chain:
    return _in_turn(each.rule(family) for each in rosters)


def joint_chain(*tables: Table) -> dict[str, Chain]:
    """The chain that tests the rosters of all these parts of a table, if any of them has it."""
    chains = [each.chains[ROSTERS] for each in tables if ROSTERS in each.chains]
    return {ROSTERS: _in_turn({r for each in chains for r in each.rules})} if chains else {}


def with_stragglers(before: Table, after: Table) -> dict[str, Elements]:
    """The rosters as they are `after`, plus each frontend that has moved to an earlier lookup.

    A packet may be past that lookup when the frontend moves, and must still find it somewhere.
    """
    rosters, earlier = {}, set(after.elements.get(Door.ADDRESS.dispatch, ()))
    for name in sorted(filter(is_roster, before.elements | after.elements), key=_turn):
        old, new = before.elements.get(name, {}), after.elements.get(name, {})
        rosters[name] = {key: old[key] for key in old.keys() & earlier} | new
        earlier.update(new)
    return rosters


def _in_turn(rules: Iterable[Rule]) -> Chain:
    tests = ((_turn(s.set), r) for r in rules for s in r.statements if isinstance(s, InSet))
    return Chain(tuple(each for _, each in sorted(tests, key=lambda test: test[0])))


def _turn(name: str) -> tuple[int, str]:
    """Smaller pools, which are commoner, come first."""
    return len(name), name
