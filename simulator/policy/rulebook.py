"""Which rules take which parties and ports.

Each rule is one bit of an integer. A party's `Profile` and a port's bits are worked out once, and
then a connection is judged by ANDing three integers, however many policies there are.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from proxy.net import Transport
from simulator.inputs.label_selectors import Selector
from simulator.model.pods import Basis, Pod
from simulator.policy.model import NAME_LABEL, Block, Direction, Pods, Policy, Rule
from simulator.policy.parties import Parties, Party, holds_every_host, is_private

Bits: TypeAlias = int
# Whether a peer takes a party, and if that may be wrong, why.
_Match: TypeAlias = tuple[bool, str]
_NO: _Match = False, ""


class Isolation(Struct, frozen=True):
    """The policies that select a pod in one direction, and their rules."""

    policies: tuple[Policy, ...] = ()
    rules: Bits = 0


class Profile(Struct, frozen=True, eq=False):
    """All that policy can tell of a party. Parties that are alike share one."""

    ingress: Isolation
    egress: Isolation
    # The rules that have it among their peers, and those for which that is beyond doubt.
    taken_by: Bits
    surely_taken_by: Bits
    # Each doubt, with the rules that it might add to `taken_by` or remove from it.
    doubts: tuple[tuple[str, Bits], ...]


class Rulebook:
    def __init__(self, policies: Sequence[Policy], parties: Parties) -> None:
        self._parties = parties
        self._rules: list[Rule] = []
        self._open_to_all: Bits = 0
        self._by_pods: dict[Pods, Bits] = defaultdict(int)
        self._by_block: dict[Block, Bits] = defaultdict(int)
        self._owned: dict[tuple[Policy, Direction], Bits] = defaultdict(int)
        self._by_namespace: dict[str, list[Policy]] = defaultdict(list)
        for policy in policies:
            self._add(policy)
        selectors = [each.selector for each in policies] + [each.pods for each in self._by_pods]
        self._keys = {each.key for selector in selectors for each in selector.requirements}
        self._peers_in: dict[str, list[tuple[Selector, Bits, _Match]]] = {}
        self._profiles: dict[object, Profile] = {}
        self._ports: dict[tuple[Transport, int, tuple[str, ...]], Bits] = {}

    def rules(self, bits: Bits) -> Iterator[Rule]:
        while bits:
            lowest = bits & -bits
            yield self._rules[lowest.bit_length() - 1]
            bits ^= lowest

    def bit(self, rule: Rule) -> Bits:
        return 1 << self._rules.index(rule)

    def in_namespace(self, name: str) -> Sequence[Policy]:
        return self._by_namespace.get(name, ())

    def on_port(self, protocol: Transport, port: int, names: tuple[str, ...]) -> Bits:
        key = protocol, port, names
        if key not in self._ports:
            self._ports[key] = sum(
                1 << index
                for index, rule in enumerate(self._rules)
                if not rule.ports or any(each.takes(*key) for each in rule.ports)
            )
        return self._ports[key]

    def profile(self, party: Party) -> Profile:
        """A hostNetwork pod's has the policies that select it, though they don't apply."""
        pod = party.pod
        by_address = tuple(self._match_block(block, party) for block in self._by_block)
        labels = pod and frozenset((key, pod.labels[key]) for key in self._keys & pod.labels.keys())
        guess = pod and pod.basis is Basis.ENDPOINT and pod.key
        key = by_address, pod and pod.namespace, labels, guess, bool(party.node)
        if key not in self._profiles:
            matches = list(zip(self._by_block.values(), by_address, strict=True))
            matches += self._match_selectors(pod, bool(party.node)) if pod else ()
            self._profiles[key] = self._profile(pod, matches)
        return self._profiles[key]

    def _add(self, policy: Policy) -> None:
        self._by_namespace[policy.namespace].append(policy)
        for rule in (rule for rules in policy.rules.values() for rule in rules):
            bit = 1 << len(self._rules)
            self._rules.append(rule)
            self._owned[policy, rule.direction] |= bit
            if not rule.peers:
                self._open_to_all |= bit
            for peer in rule.peers:
                if isinstance(peer, Block):
                    self._by_block[peer] |= bit
                else:
                    self._by_pods[peer] |= bit

    def _profile(self, pod: Pod | None, matches: list[tuple[Bits, _Match]]) -> Profile:
        taken = sure = self._open_to_all
        doubts: dict[str, Bits] = defaultdict(int)
        for bits, (is_taken, doubt) in matches:
            taken |= bits if is_taken else 0
            if doubt:
                doubts[doubt] |= bits
            elif is_taken:
                sure |= bits
        nearby = self.in_namespace(pod.namespace) if pod else ()
        selecting = [each for each in nearby if pod and each.selector.matches(pod.labels)]
        ingress, egress = (self._isolation(selecting, each) for each in Direction)
        return Profile(ingress, egress, taken, sure, tuple(doubts.items()))

    def _isolation(self, selecting: list[Policy], direction: Direction) -> Isolation:
        policies = tuple(each for each in selecting if direction in each.rules)
        return Isolation(policies, sum(self._owned[each, direction] for each in policies))

    def _match_selectors(self, pod: Pod, is_on_host: bool) -> Iterator[tuple[Bits, _Match]]:
        for selector, bits, (is_in_namespace, doubt) in self._peers_for(pod.namespace):
            is_match = selector.matches(pod.labels)
            if is_on_host:
                if is_match:
                    yield bits, (False, on_host_network(pod))
            elif pod.basis is Basis.ENDPOINT and selector.requirements:
                yield bits, (is_match and is_in_namespace, labels_unknown(pod))
            elif is_match:
                yield bits, (is_in_namespace, doubt)

    def _peers_for(self, namespace: str) -> list[tuple[Selector, Bits, _Match]]:
        """The peers that take, or might take, some of a namespace's pods."""
        if namespace not in self._peers_in:
            self._peers_in[namespace] = [
                (peer.pods, bits, match)
                for peer, bits in self._by_pods.items()
                if (match := self._match_namespace(peer.namespaces, namespace)) != _NO
            ]
        return self._peers_in[namespace]

    def _match_namespace(self, wanted: Selector | str, namespace: str) -> _Match:
        if isinstance(wanted, str):
            return wanted == namespace, ""
        unmet = wanted.unmet(self._parties.namespace_labels(namespace))
        is_settled_by_name = any(each.key == NAME_LABEL for each in unmet) or all(
            each.key == NAME_LABEL for each in wanted.requirements
        )
        if is_settled_by_name or self._parties.knows_namespace(namespace):
            return not unmet, ""
        return not unmet, (
            f"Namespace {namespace} is not in the input, so it is taken to have no label but its "
            "name, and a namespaceSelector asks about others"
        )

    def _match_block(self, block: Block, party: Party) -> _Match:
        is_inside = party.address in block
        if len(party.address) != len(block.cidr.first):
            return _NO
        if not party.pod and not party.node:
            is_moot = party.is_address_made_up and block.cidr.length and not is_private(block)
            doubt = f"the address of {party.description} is made up, and may really be in {block}"
            return is_inside, doubt if is_moot else ""
        whose = "node" if party.node else "pod"
        is_anywhere = is_inside or self._parties.could_hold_hosts(block)
        if party.is_address_made_up and is_anywhere and not holds_every_host(block):
            return is_inside, (
                f"the {whose}'s address is made up, and its real one may lie "
                f"{'outside' if is_inside else 'in'} {block}"
            )
        if is_inside:
            return True, (
                f"only {block} lets the {whose} through, and some network plugins, such as Cilium, "
                f"don't match an ipBlock with a {whose}'s address"
            )
        return _NO


def on_host_network(pod: Pod) -> str:
    return (
        f"a hostNetwork pod of namespace {pod.namespace} is taken for its node, as most network "
        "plugins do, though the API also lets a plugin treat it as any other pod"
    )


def labels_unknown(pod: Pod) -> str:
    return f"pod {pod.key} is known only as an endpoint, so its labels are a guess"
