"""Puts a ruling into words: the rule that allowed it, or the nearest rule and what it lacks."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.net import Address, format_address
from simulator.inputs.label_selectors import Requirement
from simulator.inputs.wording import some_of
from simulator.model.cluster import Pod
from simulator.policy.model import Block, Direction, Pods, Rule
from simulator.policy.parties import Party
from simulator.policy.plugin import Passage, Plugin, Ruling


class Sent(NamedTuple):
    """The packet as the client sent it, which is what a policy's author has in mind."""

    source: Address
    destination: Address
    port: int


class Lack(NamedTuple):
    # How far the rule is from allowing the packet. Under 1 is a known mistake.
    distance: float
    text: str


_BEFORE_MASQUERADING = (
    " before the node masquerades it; a network plugin that filters after that sees the node's "
    "address, and allows it too"
)
_SERVICE_PORT = 0.25
_TRANSLATED_ADDRESS = 0.5


class Miss(NamedTuple):
    rule: Rule
    peer: Lack | None
    port: Lack | None

    @property
    def distance(self) -> float:
        return sum(lack.distance for lack in (self.peer, self.port) if lack)

    def __str__(self) -> str:
        if self.peer and self.port and min(self.peer, self.port).distance >= 1:
            return f"allows only {self.rule.summary}"
        return "; and it ".join(lack.text for lack in (self.peer, self.port) if lack)


def why_allowed(plugin: Plugin, ruling: Ruling) -> str:
    """Empty if no policy isolates the pod."""
    if rule := plugin.allowing_rule(ruling):
        return f"{rule} allows it{_BEFORE_MASQUERADING * ruling.passage.is_masqueraded_next}"
    return "a node may always reach its own pods" if ruling.policies else ""


def why_dropped(plugin: Plugin, ruling: Ruling, sent: Sent) -> str:
    passage = ruling.passage
    opening = f"{isolators(ruling)} {_name(passage.subject)} for {passage.direction}"
    miss = nearest_miss(plugin, ruling, sent)
    if miss is None:
        return f"{opening}, with no {passage.direction} rule"
    port = f"{passage.port}/{passage.protocol.name}"
    wanted = f"{port} {passage.direction.preposition} {_name(passage.peer)}"
    return f"{opening}, and no rule allows {wanted}. The nearest is {miss.rule}: it {miss}"


def isolators(ruling: Ruling) -> str:
    names = some_of([policy.key for policy in ruling.policies], 5)
    is_one = len(ruling.policies) == 1
    return f"NetworkPolicy {names} isolates" if is_one else f"NetworkPolicies {names} isolate"


def nearest_miss(plugin: Plugin, ruling: Ruling, sent: Sent) -> Miss | None:
    passage = ruling.passage
    misses = (
        Miss(rule, _peer_lack(plugin, rule, passage, sent), _port_lack(rule, passage, sent))
        for policy in ruling.policies
        for rule in policy.rules[passage.direction]
    )
    return min(misses, key=lambda miss: miss.distance, default=None)


def _name(party: Party) -> str:
    if party.description:
        return party.description
    address = format_address(party.address)
    if party.node:
        return f"node {party.node} ({address})"
    return f"pod {party.pod.key}" if party.pod else address


def _port_lack(rule: Rule, passage: Passage, sent: Sent) -> Lack | None:
    protocol, port, names = passage.protocol, passage.port, passage.port_names
    if not rule.ports or any(each.takes(protocol, port, names) for each in rule.ports):
        return None
    if any(each.takes(protocol, sent.port, ()) for each in rule.ports):
        text = f"allows {sent.port}, the Service's port, but policy sees the pod's port, {port}"
        return Lack(_SERVICE_PORT, text)
    listed = f"allows only {some_of([str(each) for each in rule.ports], 5)}"
    if any(each.takes(each.protocol, port, names) and each.first for each in rule.ports):
        return Lack(0.75, f"{listed}, and this is {protocol.name}")
    if any(each.name for each in rule.ports):
        called = f"calls {port} {names[0]}" if names else f"has no name for {port}"
        return Lack(1, f"{listed}, and {_name(passage.destination)} {called}")
    return Lack(1, listed)


def _peer_lack(plugin: Plugin, rule: Rule, passage: Passage, sent: Sent) -> Lack | None:
    lacks = [_lack_of(plugin, peer, passage, sent) for peer in rule.peers]
    return min(filter(None, lacks), key=lambda lack: lack.distance) if all(lacks or [0]) else None


def _lack_of(plugin: Plugin, peer: Pods | Block, passage: Passage, sent: Sent) -> Lack | None:
    lack = _plain_lack(plugin, peer, passage.peer)
    is_egress = passage.direction is Direction.EGRESS
    meant = plugin.parties.at(sent.destination if is_egress else sent.source)
    if lack is None or meant.address == passage.peer.address:
        return lack
    seen = format_address(passage.peer.address)
    if not _plain_lack(plugin, peer, meant):
        change = f"DNAT has changed the destination to {seen}"
        change = change if is_egress else f"masquerading has changed the source to {seen}"
        return Lack(_TRANSLATED_ADDRESS, f"allows {peer}, but {change}")
    return lack


def _plain_lack(plugin: Plugin, peer: Pods | Block, party: Party) -> Lack | None:
    if isinstance(peer, Block):
        return None if party.address in peer else _outside_block(peer, party)
    if party.selectable is None:
        why = ", and a hostNetwork pod counts as its node" if party.pod else ""
        return Lack(3, f"allows {peer}{why}")
    faults = list(_selector_faults(plugin, peer, party.selectable))
    if not faults:
        return None
    distance = sum(fault.distance for fault in faults)
    return Lack(distance, f"allows {peer}, but {' and '.join(fault.text for fault in faults)}")


def _outside_block(block: Block, party: Party) -> Lack:
    address = format_address(party.address)
    if party.address in block.cidr:
        return Lack(1, f"allows {block}, and {address} is excepted")
    return Lack(3 if party.selectable else 1.5, f"allows {block}, which doesn't hold {address}")


def _selector_faults(plugin: Plugin, peer: Pods, pod: Pod) -> Iterator[Lack]:
    if isinstance(peer.namespaces, str):
        if peer.namespaces != pod.namespace:
            yield Lack(1, f"the pod is in {pod.namespace} (there is no namespaceSelector)")
    else:
        labels = plugin.parties.namespace_labels(pod.namespace)
        if unmet := peer.namespaces.unmet(labels):
            yield _label_fault(f"namespace {pod.namespace}", labels, unmet)
    if unmet := peer.pods.unmet(pod.labels):
        yield _label_fault("the pod", pod.labels, unmet)


def _label_fault(who: str, labels: dict[str, str], unmet: list[Requirement]) -> Lack:
    keys = dict.fromkeys(each.key for each in unmet)
    has = (f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys)
    # A rule for the right pods on another port is nearer than one for other pods.
    return Lack(1.25 * len(keys), f"{who} has {', '.join(has)}")
