"""Statements of other programs' rules that the walk understands, though the proxy can't write them.

To everything else they are opaque, and are shown by their text.
"""

from enum import Enum, auto

from proxy.kernel.nftables.rules import Below, Compare, InSet, Opaque, Operand


class Never(Opaque, frozen=True):
    """A match that no TCP, UDP or SCTP packet of the table's family fits."""


class Unsure(Opaque, frozen=True):
    """A match that isn't modelled, but is known to do nothing to the packet."""


class Chance(Opaque, frozen=True):
    probability: float


class OnOriginal(Opaque, frozen=True):
    """A test of the connection's first packet, as it was before NAT."""

    test: Compare | Below | InSet


class InDirection(Opaque, frozen=True):
    is_returning: bool


class InHandshake(Opaque, frozen=True):
    """A test of TCP flags, as its answer for each packet that a walk sends."""

    syn: bool
    syn_ack: bool
    ack: bool


class ReversePath(Opaque, frozen=True):
    """Whether a route leads back to the source: if strict, by the interface that it came in by."""

    is_strict: bool
    exists: bool


class Untrack(Opaque, frozen=True):
    pass


class Nat(Enum):
    DESTINATION = auto()
    SOURCE = auto()
    REDIRECT = auto()


class Translate(Opaque, frozen=True):
    kind: Nat
    # Without one, that part of the packet stays as it is.
    address: Operand | None
    port: Operand | None


class WithinLimit(Opaque, frozen=True):
    is_over: bool


class OwnedBy(Opaque, frozen=True):
    """A test of the user or group that has the packet's socket."""

    is_group: bool
    number: int
    negated: bool


# The statements that only look at the packet.
MATCHES = (
    *(Compare, InSet, Never, Unsure, Chance, OnOriginal, InDirection, InHandshake, ReversePath),
    *(WithinLimit, OwnedBy),
)
