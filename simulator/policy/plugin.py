"""A network plugin that filters where Linux forwards: after DNAT, and before masquerading."""

from collections.abc import Sequence

from msgspec import Struct

from proxy.net import Address, Transport
from simulator.model.cluster import Cluster
from simulator.model.pods import Basis, Pod
from simulator.policy.foreign import ForeignPolicies
from simulator.policy.model import Direction, Policy, Rule
from simulator.policy.parties import Parties, Party
from simulator.policy.reading import read_policies
from simulator.policy.rulebook import Bits, Profile, Rulebook, labels_unknown, on_host_network

_HAIRPIN = (
    "some network plugins always let a pod reach itself through a Service, and others apply policy "
    "to that, as here"
)
_TO_OWN_NODE = (
    "some network plugins always let a pod reach its own node, and others apply policy to that, "
    "as here"
)
_MASQUERADED_HERE = (
    "the node masquerades this to its own pod, so a network plugin that filters after that sees "
    "the node's address, and allows it"
)


class Passage(Struct, frozen=True, kw_only=True, gc=False):
    """A connection's first packet on the node of one of its ends, where that end's policy is."""

    # Egress on the client's node, and ingress on the server's.
    direction: Direction
    source: Party
    destination: Party
    protocol: Transport
    port: int
    # Whether the node itself sends it, or will masquerade it on the way to the pod.
    is_from_this_node: bool = False
    is_masqueraded_next: bool = False

    @property
    def subject(self) -> Party:
        return self.source if self.direction is Direction.EGRESS else self.destination

    @property
    def peer(self) -> Party:
        return self.destination if self.direction is Direction.EGRESS else self.source

    @property
    def port_names(self) -> tuple[str, ...]:
        return port_names(self.destination.selectable, self.protocol, self.port)


class Ruling(Struct, frozen=True, eq=False, gc=False):
    passage: Passage
    is_allowed: bool
    # Those that isolate the subject. With none, everything is allowed.
    policies: tuple[Policy, ...] = ()
    allowing: Bits = 0
    # Why a real cluster might rule the other way.
    caveats: tuple[str, ...] = ()


class Judgement(Struct, frozen=True, gc=False):
    """Of a whole connection. Replies always pass."""

    # They stop at the first that doesn't allow it.
    rulings: list[Ruling]
    caveats: tuple[str, ...]
    # Where egress refuses it, and ingress would as well.
    second_refusal: Ruling | None = None

    @property
    def refusal(self) -> Ruling | None:
        return self.rulings[-1] if self.rulings and not self.rulings[-1].is_allowed else None


class Plugin:
    def __init__(self, cluster: Cluster) -> None:
        """A policy that the API server would refuse is left out, and becomes a caveat."""
        self.policies, self.refusals = read_policies(cluster)
        self.foreign = ForeignPolicies(cluster, self.refusals)
        self.parties = Parties(cluster)
        self.rulebook = Rulebook(self.policies, self.parties)
        self._profiles: dict[tuple[Address, str], Profile] = {}

    @property
    def is_idle(self) -> bool:
        return not self.policies and not self.foreign

    def profile(self, party: Party) -> Profile:
        key = party.address, party.pod.key if party.pod else party.description
        if key not in self._profiles:
            self._profiles[key] = self.rulebook.profile(party)
        return self._profiles[key]

    def allowing_rule(self, ruling: Ruling) -> Rule | None:
        return next(self.rulebook.rules(ruling.allowing), None)

    def judge(self, passages: Sequence[Passage]) -> Judgement:
        """`passages` are one connection's, in order."""
        rulings = [self.rule_on(passage) for passage in passages]
        refusals = [each for each in rulings if not each.is_allowed]
        if not refusals:
            caveats = [caveat for each in rulings for caveat in each.caveats]
        else:
            rulings = rulings[: rulings.index(refusals[0]) + 1]
            # One sure drop is enough, whatever doubt there is about another.
            is_sure = not all(each.caveats for each in refusals)
            caveats = [] if is_sure else [caveat for each in refusals for caveat in each.caveats]
        if self.foreign and passages:
            ends = passages[0].source.namespace, passages[-1].destination.namespace
            caveats += self.foreign.caveats(*ends, not refusals)
        return Judgement(rulings, tuple(dict.fromkeys(caveats)), next(iter(refusals[1:]), None))

    def rule_on(self, passage: Passage) -> Ruling:
        subject = passage.subject
        if subject.pod is None:
            return Ruling(passage, True)
        profile = self.profile(subject)
        isolation = profile.egress if passage.direction is Direction.EGRESS else profile.ingress
        if passage.is_from_this_node:
            return Ruling(passage, True, () if subject.node else isolation.policies)
        guess = self._guessed_isolation(subject.pod, passage.direction)
        if not isolation.policies:
            return Ruling(passage, True, caveats=guess)
        peer = self.profile(passage.peer)
        on_port = self.rulebook.on_port(passage.protocol, passage.port, passage.port_names)
        candidates = isolation.rules & on_port
        allowing = candidates & peer.taken_by
        if subject.node:
            doubt = () if allowing else (on_host_network(subject.pod),)
            return Ruling(passage, True, caveats=doubt)
        if sure := candidates & peer.surely_taken_by:
            return Ruling(passage, True, isolation.policies, sure, guess)
        doubts = [doubt for doubt, bits in peer.doubts if bits & (allowing or candidates)]
        if not allowing:
            doubts += _plugins_that_would_allow(passage)
        return Ruling(passage, bool(allowing), isolation.policies, allowing, (*guess, *doubts))

    def _guessed_isolation(self, pod: Pod, direction: Direction) -> tuple[str, ...]:
        if pod.basis is not Basis.ENDPOINT:
            return ()
        nearby = self.rulebook.in_namespace(pod.namespace)
        is_moot = any(direction in each.rules and each.selector.requirements for each in nearby)
        return (labels_unknown(pod),) if is_moot else ()


def port_names(pod: Pod | None, protocol: Transport, port: int) -> tuple[str, ...]:
    ports = pod.ports if pod else ()
    return tuple(
        each.name
        for each in ports
        if each.number == port and each.name and each.protocol == protocol.name
    )


def _plugins_that_would_allow(passage: Passage) -> list[str]:
    source, destination = passage.source, passage.destination
    if source.address == destination.address:
        return [_HAIRPIN]
    if passage.direction is Direction.EGRESS and source.pod and source.pod.node == destination.node:
        return [_TO_OWN_NODE]
    return [_MASQUERADED_HERE] if passage.is_masqueraded_next else []
