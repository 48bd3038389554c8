"""Sets of nodes as the bits of an integer, since a change to a setting has one for each Service."""

from collections.abc import Sequence

from simulator.diff.changes import Change
from simulator.inputs.wording import first_of
from simulator.verify.kinds import Kin

_NODES_SHOWN = 3


class NodeSets:
    def __init__(self, nodes: Sequence[str]) -> None:
        self._bits = {node: 1 << place for place, node in enumerate(nodes)}
        self._of_kinds: dict[Kin, int] = {}
        self.everywhere = sum(self._bits.values())

    def of(self, change: Change) -> int:
        if (kin := change.kin) is None:
            return self._bits[change.case.node]
        if kin not in self._of_kinds:
            self._of_kinds[kin] = sum(map(self._bits.__getitem__, kin.members()))
        return self._of_kinds[kin]

    def first_in(self, nodes: int) -> int:
        return nodes & -nodes

    def some_in(self, nodes: int) -> str:
        names = (name for name, bit in self._bits.items() if nodes & bit)
        return first_of(names, nodes.bit_count(), _NODES_SHOWN)
