"""How a dump gave the rules that were loaded from it."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from msgspec import Struct


class Quote(Struct, frozen=True, gc=False):
    text: str
    # "FILE:LINE".
    origin: str
    # The Service port that the rule's chain is named after.
    subject: str = ""


# One for each rule of a chain, by the chain's table and name.
Quotes: TypeAlias = dict[tuple[Hashable, str], Sequence[Quote]]
