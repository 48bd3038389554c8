"""A connection to try, and the ways in which it can end."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from proxy.net import Address, Transport, format_host_port

ASSUMES = "this assumes that "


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
    # The user and group of a node's process, for rules that ask.
    user: int | None = None
    group: int | None = None


class Lookup(Struct, frozen=True):
    """How a destination's name became addresses."""

    name: str
    # A clause for each name on the way.
    steps: tuple[str, ...] = ()
    # A client takes any one of those in its family.
    addresses: tuple[Address, ...] = ()
    # The keys of the Services on the way.
    services: tuple[str, ...] = ()
    # False if the pod's hosts file answered.
    took_query: bool = True
    is_cluster_dns: bool = True
    # Empty if the input doesn't show them.
    nameservers: tuple[Address, ...] = ()
    # The name outside the cluster that it led to, for which `addresses` are made up.
    outside_name: str = ""


class Probe(Struct, frozen=True):
    sender: Sender
    address: Address
    port: int
    protocol: Transport = Transport.TCP
    lookup: Lookup | None = None

    @property
    def addresses(self) -> list[Address]:
        """Those that the client chooses among: `address`, and the name's others in its family."""
        answers = self.lookup.addresses if self.lookup else (self.address,)
        return [each for each in answers if len(each) == len(self.address)]


class Verdict(StrEnum):
    DELIVERED = "delivered"  # and the reply got back
    REJECTED = "rejected"
    DROPPED = "dropped"
    UNREACHABLE = "unreachable"  # no route, or it left the cluster untranslated
    UNKNOWN = "unknown"  # it met a rule that isn't modelled, or left for an outside name


class Cause(StrEnum):
    """What ended a connection that was not delivered."""

    RULE = "rule"
    NO_LISTENER = "no listener"
    NO_ROUTE = "no route"
    MARTIAN = "martian"
    STRAY_REPLY = "stray reply"
    SETTING = "setting"  # a sysctl, or an option of an interface
    POLICY = "policy"  # a NetworkPolicy


class Action(StrEnum):
    SEND = "send"
    ENTER = "enter"  # a node, from outside it
    MATCH = "match"  # a rule
    DNAT = "dnat"
    SNAT = "snat"
    RESTORE = "restore"  # an address on a reply, undoing NAT
    BRIDGE = "bridge"  # through a node, unseen by its rules
    LEAVE = "leave"  # a node
    RECEIVE = "receive"
    END = "end"


class Header(NamedTuple):
    source: Address
    source_port: int
    destination: Address
    destination_port: int

    def reversed(self) -> "Header":
        return Header(self.destination, self.destination_port, self.source, self.source_port)

    def __str__(self) -> str:
        return f"{format_host_port(*self[:2])} → {format_host_port(*self[2:])}"


class Site(Struct, frozen=True, gc=False):
    """A rule, and where it stands."""

    table: str
    chain: str
    # As its own tool lists it.
    rule: str
    # The Service port that a comment names, as "namespace/name:port".
    subject: str = ""
    # For a rule from a dump: "FILE:LINE".
    origin: str = ""


class Hop(Struct, frozen=True, gc=False):
    action: Action
    # The packet as it then was.
    header: Header
    is_reply: bool
    # Empty in a pod, and outside the cluster.
    node: str = ""
    hook: str = ""
    site: Site | None = None
    # The interface that the packet enters or leaves by, or the key of the pod that it is in.
    place: str = ""
    # If this is the outer packet of a tunnel: that interface.
    tunnel: str = ""


class Outcome(Struct, frozen=True, kw_only=True):
    """One distinct ending. The probabilities of a probe's outcomes sum to 1."""

    verdict: Verdict
    probability: float
    # When delivered: the endpoint as IP:PORT, the address that it sees, and whether that
    # differs from the sender's.
    destination: str | None = None
    source: str | None = None
    masqueraded: bool | None = None
    # Otherwise: why not, in the network's terms. `views.explain` puts it in Kubernetes' terms.
    cause: Cause | None = None
    reason: str = ""
    # What let it past each NetworkPolicy that isolates one of its ends.
    allowed_by: tuple[str, ...] = ()
    # Why a real cluster may differ, as clauses that can follow "but".
    caveats: tuple[str, ...] = ()
    # Of the request and then the reply, along the likeliest branch that ends in this way.
    hops: tuple[Hop, ...] = ()

    def __repr__(self) -> str:
        """Without the hops, which would bury a failed assertion."""
        detail = f"to {self.destination} from {self.source}" if self.destination else self.reason
        return f"<{self.probability:.0%} {self.verdict}: {'; '.join((detail, *self.caveats))}>"


def assumption(claim: str, remedy: str = "") -> str:
    """A caveat for a guess. `remedy` is what would settle it."""
    return f"{ASSUMES}{claim}" + (remedy and f" ({remedy} would tell)")
