"""A connection to try, and the ways in which it can end."""

from enum import StrEnum

from msgspec import Struct

from proxy.net import Address, Transport


class Sender(Struct, frozen=True):
    """A pod, a node, or a client outside the cluster."""

    # The pod's key, the node's name, or neither for an outside client.
    pod: str | None = None
    node: str | None = None
    # Needed for an outside client. Others choose their own unless it is given.
    address: Address | None = None
    # Where an outside client's packet enters, unless it is sent to a node's address.
    via: str | None = None
    # Set it to send again on the same flow, as a UDP client with one socket does.
    port: int | None = None


class Probe(Struct, frozen=True):
    sender: Sender
    address: Address
    port: int
    protocol: Transport = Transport.TCP


class Verdict(StrEnum):
    DELIVERED = "delivered"  # and the reply got back
    REJECTED = "rejected"
    DROPPED = "dropped"
    UNREACHABLE = "unreachable"  # no route, or it left the cluster untranslated
    UNKNOWN = "unknown"  # it met a rule that the simulator doesn't model


class Outcome(Struct, frozen=True, kw_only=True):
    """One distinct ending. The probabilities of a probe's outcomes sum to 1."""

    verdict: Verdict
    probability: float
    # When delivered: the endpoint as IP:PORT, the address that it sees, and whether that
    # differs from the sender's.
    destination: str | None = None
    source: str | None = None
    masqueraded: bool | None = None
