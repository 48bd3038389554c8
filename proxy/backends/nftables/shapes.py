"""Chains and sets that are named for what they do, and exist while some Service needs them."""

import hashlib
from abc import abstractmethod

from msgspec import Struct

from proxy.kernel.nftables.api import Elements, SetSpec
from proxy.kernel.nftables.rules import Rule
from proxy.net import Family
from proxy.plan.model import NodePlan


def digest(content: bytes) -> str:
    """Names a shape whose content is too long for a name."""
    return hashlib.blake2s(content, digest_size=12).hexdigest()


class Shape(Struct, frozen=True):
    """Of the shapes in use at one time, no two that differ may have the same name."""

    name: str

    def needs(self) -> tuple["Shape", ...]:
        """The shapes that its rules refer to."""
        return ()


class ChainShape(Shape, frozen=True):
    @abstractmethod
    def rules(self, node: NodePlan) -> tuple[Rule, ...]: ...


class SetShape(Shape, frozen=True):
    @abstractmethod
    def spec(self, family: Family) -> SetSpec: ...

    def elements(self) -> Elements:
        """Those that it holds whichever Services use it."""
        return {}
