"""A packet as the rules of one node see it, and all that they can do to it."""

from typing import NoReturn

from proxy.kernel.nftables.rules import CT_STATES
from proxy.net import Address, Transport, family_of, is_loopback
from simulator.model.outcome import Action, Cause, Header, Hop, Site, Verdict, assumption
from simulator.network.fabric import Route
from simulator.network.wiring import LOOPBACK
from simulator.walk.branch import Branch
from simulator.walk.flows import Connection
from simulator.walk.host import Host

INVALID = CT_STATES["invalid"]
UNTRACKED = CT_STATES["untracked"]
_LOOPBACKS = {4: b"\x7f\0\0\1", 16: bytes(15) + b"\1"}
# Looking a member up on its enum is slow enough to matter here.
_MATCH = Action.MATCH
# Chains that each call the next many times make a way that would never be walked to its end.
_MAX_HOPS = 20_000


class Ended(Exception):  # noqa: N818 (it is how a branch ends, not an error)
    """The packet goes no further. The arguments are a verdict, a cause and a reason."""


class Packet:
    __slots__ = (
        "branch",
        "came_by_bridge",
        "connection",
        "ct_state",
        "family",
        "header",
        "hook",
        "host",
        "in_alias",
        "in_interface",
        "in_port",
        "is_balanced",
        "is_bridged",
        "is_entrance_guessed",
        "is_midstream",
        "is_opening",
        "is_own",
        "is_reply",
        "is_returning",
        "mark",
        "out_alias",
        "out_interface",
        "owner",
        "priority",
        "protocol",
        "route",
        "virtual_server",
    )

    host: Host
    # The name of the hook that it is at.
    hook: str
    # Empty where a hook has none.
    in_interface: str
    out_interface: str
    # What rules take those to be called, while a guess at their names is being questioned.
    in_alias: str
    out_alias: str
    # On a real node: the route that it was last given.
    route: Route | None
    # Whether netfilter saw it come in by a bridge (None if nothing tells), by which port if that is
    # known, and whether the bridge itself passes it on.
    came_by_bridge: bool | None
    in_port: str
    is_bridged: bool
    # Whether one of this node's sockets sent it.
    is_own: bool
    mark: int
    priority: int
    # None before conntrack has run, and for an invalid or untracked packet.
    connection: Connection | None
    # Whether it travels in that connection's reply direction.
    is_returning: bool
    # One of CT_STATES.
    ct_state: int
    # Whether IPVS has dealt with it on this node, and must now leave it alone.
    is_balanced: bool
    # The address and port that it was sent to, if IPVS has handed it to a real server.
    virtual_server: tuple[Address, int] | None

    def __init__(
        self,
        branch: Branch,
        protocol: Transport,
        header: Header,
        is_reply: bool = False,
        is_opening: bool = True,
    ) -> None:
        self.branch = branch
        self.protocol = protocol
        self.family = family_of(header.source)
        # A rule that merely rewrites a field replaces this. NAT goes through the methods below.
        self.header = header
        # Whether the server sent it.
        self.is_reply = is_reply
        # Whether it can start a flow: a SYN or INIT, or any UDP datagram.
        self.is_opening = is_opening
        # A client's, on a TCP connection whose handshake is over.
        self.is_midstream = False
        # The client's user and group, either of which may be unknown. None for others' packets.
        self.owner: tuple[int | None, int | None] | None = None
        # Whether the interface that it comes in by was chosen for leading back to its source.
        self.is_entrance_guessed = False

    def enter(self, host: Host, interface: str, mark: int = 0) -> None:
        """Metadata doesn't cross from one network namespace to another."""
        self.host = host
        self.in_interface = interface
        self.hook = self.out_interface = self.in_alias = self.out_alias = self.in_port = ""
        self.mark, self.priority = mark, 0
        self.connection = self.virtual_server = self.route = None
        self.ct_state = INVALID
        self.is_returning = self.is_balanced = self.is_bridged = self.came_by_bridge = False
        self.is_own = not interface

    def record(self, site: Site) -> None:
        """Note that a rule matched. Call it before doing what the rule says."""
        hops = self.branch.hops
        hops.append(Hop(_MATCH, self.header, self.is_reply, self.host.name, self.hook, site))
        if len(hops) > _MAX_HOPS:
            self.end(Verdict.UNKNOWN, Cause.RULE, f"it matches more than {_MAX_HOPS:,} rules")

    def note(self, action: Action, place: str = "") -> None:
        self.branch.hops.append(
            Hop(action, self.header, self.is_reply, self.host.name, self.hook, None, place)
        )

    def drop(self, reason: str = "a rule drops it") -> NoReturn:
        self.end(Verdict.DROPPED, Cause.RULE, reason)

    def reject(self, reason: str = "a rule rejects it") -> NoReturn:
        self.end(Verdict.REJECTED, Cause.RULE, reason)

    def give_up(self, site: Site, part: str) -> NoReturn:
        """The packet's fate depends on a part of a rule that isn't modelled."""
        self.end_unknown(site, f"`{part}` is not modelled")

    def end_unknown(self, site: Site, trouble: str) -> NoReturn:
        self.record(site)
        self.end(Verdict.UNKNOWN, Cause.RULE, _at(site, trouble))

    def doubt(self, site: Site, trouble: str) -> bool:
        """Whether a rule that can't be decided matches. The walk goes both ways."""
        matches = self.branch.doubt(_at(site, trouble), self.is_reply)
        if matches is None:
            self.end_unknown(site, trouble)
        return matches

    def guess(self, claim: str, remedy: str) -> bool:
        """Whether a likely claim holds. An ending that rests on it names it, and what tells."""
        return not self.branch.guess(assumption(claim, remedy))

    def assume(self, claim: str, remedy: str) -> None:
        """As `guess`, where there is no other way to compare with."""
        self.branch.caveats[assumption(claim, remedy)] = None

    def is_within_limit(self, limit: str) -> bool:
        return self.guess(f"the traffic on {self.host.name} stays within `{limit}`", "")

    def is_owned_by(self, is_group: bool, numbers: range) -> bool | None:
        """For a packet that has a socket. None if it isn't the client's."""
        if self.owner is None:
            return None
        if (number := self.owner[is_group]) is not None:
            return number in numbers
        kind, flag = ("group", "--gid") if is_group else ("user", "--uid")
        named = numbers[0] if len(numbers) == 1 else f"{numbers[0]} to {numbers[-1]}"
        return not self.guess(f"the sender's {kind} is not {named}", flag)

    def end(self, verdict: Verdict, cause: Cause, reason: str) -> NoReturn:
        self.note(Action.END)
        raise Ended(verdict, cause, reason)

    def has_reverse_path(self, is_strict: bool) -> bool:
        """Whether a route leads back to the source: if strict, by the interface it came in by."""
        if self.in_interface == LOOPBACK or is_loopback(self.header.source):
            return True
        interface = self.host.route(self.header.source)
        return interface == self.in_interface if is_strict else bool(interface)

    def untrack(self) -> None:
        """NOTRACK. It has no effect once conntrack has run."""
        if self.connection is None:
            self.ct_state = UNTRACKED

    def dnat(self, address: Address, port: int | None = None) -> None:
        """For a NAT handler, which should then return."""
        assert self.connection is not None
        self.connection.bind_destination(address, port)

    def redirect(self, port: int | None) -> None:
        """For a NAT handler, which should then return."""
        if not self.in_interface:
            self.dnat(_LOOPBACKS[len(self.header.source)], port)
        elif address := self.host.masquerade_address(self.in_interface, self.header.source):
            self.dnat(address, port)
        else:
            self.drop(f"{self.in_interface} has no address to redirect to")

    def snat(self, address: Address, port: int | None = None, random_port: bool = False) -> None:
        """For a NAT handler, which should then return."""
        assert self.connection is not None
        if not self.host.flows.bind_source(
            self.branch, self.connection, address, port, random_port
        ):
            self.drop("every source port is taken")

    def masquerade(self, random_port: bool = False) -> None:
        """For a NAT handler, which should then return."""
        address = self.host.masquerade_address(self.out_interface, self.header.destination)
        if address is None:
            self.drop(f"{self.out_interface} has no address to masquerade as")
        self.snat(address, None, random_port)

    def resend(self, address: Address, port: int) -> bool:
        """Hand the packet to an IPVS real server. The handler must return the result.

        Conntrack learns where replies will come from, but leaves their source to IPVS. A packet
        for a local server carries on; any other starts again at the output hook.
        """
        self.is_balanced, self.virtual_server = True, self.header[2:]
        self.header = Header(*self.header[:2], address, port)
        if self.connection is not None:
            self.connection.expect_replies_from(address, port)
        self.note(Action.DNAT)
        return not self.host.is_local(address)

    def restore_source(self, address: Address, port: int) -> None:
        """Make a real server's reply come from its IPVS virtual server."""
        self.is_balanced = True
        self.header = Header(address, port, *self.header[2:])
        self.note(Action.RESTORE)


def _at(site: Site, trouble: str) -> str:
    origin = f" ({site.origin})" if site.origin else ""
    return f"{trouble}, in chain {site.chain}: {site.rule}{origin}"
