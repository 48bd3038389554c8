"""Gives each node its podCIDRs, and finds the range that holds all pods.

Many network plugins keep their own books, so a real Node may have no podCIDR, or pods outside it.
Such pods keep their addresses.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise

from proxy.net import Address, Cidr, Family, family_of
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.nodes import ips_of, ranges_of, worker_number
from simulator.inputs.pods import addresses_of
from simulator.inputs.ranges import POD_RANGES, AddressSet, cover
from simulator.model.cluster import InputError

_NODE_LENGTH = {Family.IPV4: 24, Family.IPV6: 64}
_CLUSTER_LENGTH = {Family.IPV4: 16, Family.IPV6: 48}
# A range wider than this would take in the world outside as well.
_WIDEST = {Family.IPV4: 8, Family.IPV6: 16}
_UNUSABLE_ADDRESSES = 3


class RangeIndex:
    """Which node's range holds an address."""

    def __init__(self, inventory: Inventory) -> None:
        owned = sorted(
            (family, cidr, name)
            for name, node in inventory.nodes.items()
            for family, cidr in ranges_of(node).items()
        )
        for (_, first, owner), (_, second, name) in pairwise(owned):
            if second.first in first:
                reason = f"{second} overlaps {first} of Node {owner}"
                raise inventory.error(inventory.nodes[name], reason, "spec", "podCIDRs")
        self.owners = {cidr: name for _, cidr, name in owned}
        self._lengths = {(len(cidr.first), cidr.length) for cidr in self.owners}

    def node_holding(self, address: Address) -> str | None:
        for size, length in self._lengths:
            if size == len(address) and (name := self.owners.get(Cidr.around(address, length))):
                return name
        return None


def _pod_addresses(inventory: Inventory, family: Family) -> dict[str, list[Address]]:
    by_node: dict[str, list[Address]] = {}
    for pod in inventory.pods.values():
        for address in () if pod.spec.host_network else addresses_of(pod):
            if family_of(address) is family:
                by_node.setdefault(pod.spec.node_name, []).append(address)
    return by_node


def _other_addresses(inventory: Inventory) -> list[Address]:
    """Those that no pod range may hold."""
    return [
        *(address for node in inventory.nodes.values() for address in ips_of(node)),
        *(address for each in inventory.services.values() for address in each.addresses),
    ]


def give_pod_ranges(
    inventory: Inventory,
    families: Mapping[str, Sequence[Family]],
    wanted: Sequence[Cidr],
    earlier: Mapping[str, schema.Node],
) -> None:
    """`wanted` holds any ranges that the user says the pods are in."""
    for family in Family:
        lacking = [
            name
            for name, node in sorted(inventory.nodes.items())
            if family in families[name] and family not in ranges_of(node)
        ]
        if lacking:
            within = next((cidr for cidr in wanted if cidr.family is family), None)
            _RangeMaker(inventory, family, within).give(lacking, earlier)
    for name, node in inventory.nodes.items():
        ranges = ranges_of(node)
        node.spec.pod_cidrs = [str(ranges[family]) for family in families[name]]
        node.spec.pod_cidr = node.spec.pod_cidrs[0]


class _RangeMaker:
    def __init__(self, inventory: Inventory, family: Family, within: Cidr | None) -> None:
        self._inventory = inventory
        self._family = family
        self._within = within
        self._pods = _pod_addresses(inventory, family)
        self._in_use = AddressSet(chain(_other_addresses(inventory), *self._pods.values()))
        self._index = RangeIndex(inventory)
        self._given = [cidr for cidr in self._index.owners if cidr.family is family]
        self._given_starts = AddressSet(cidr.first for cidr in self._given)
        self._made: set[Cidr] = set()
        # Each range that has a made one inside it.
        self._holders: set[Cidr] = set()
        self._load = Counter(
            pod.spec.node_name for pod in inventory.pods.values() if not pod.spec.host_network
        )

    def give(self, names: list[str], earlier: Mapping[str, schema.Node]) -> None:
        names = [name for name in names if not self._take(name, self._old_range(name, earlier))]
        names = [name for name in names if not self._take(name, self._range_around_pods(name))]
        names.sort(key=lambda name: worker_number(name) is None)
        blocks = self._blocks(names) if names else []
        spare = (block for base, length in blocks for block in _split(base, length, start=1))
        for name in names:
            number = worker_number(name) or 0
            preferred = next(_split(*blocks[0], start=number), None) if number else None
            candidates = chain([preferred], spare, _split(*blocks[0], start=0))
            if not any(self._take(name, cidr) for cidr in candidates):
                raise InputError(f"{blocks[0][0]} has no room for the pods of node {name}")

    def _old_range(self, name: str, earlier: Mapping[str, schema.Node]) -> Cidr | None:
        old = ranges_of(earlier[name]).get(self._family) if name in earlier else None
        return old if old and (not self._within or old.first in self._within) else None

    def _range_around_pods(self, name: str) -> Cidr | None:
        if name not in self._pods:
            return None
        return Cidr.around(min(self._pods[name]), _NODE_LENGTH[self._family])

    def _blocks(self, names: list[str]) -> list[tuple[Cidr, int]]:
        """Ranges to divide among the nodes, best first, each with the length of its parts."""
        bits = 8 * self._family.address_size
        busiest = max(self._load[name] for name in names) + _UNUSABLE_ADDRESSES
        longest = bits - busiest.bit_length()
        length = min(_NODE_LENGTH[self._family], longest)
        node_bits = len(self._inventory.nodes).bit_length()
        if self._within:
            return [(self._within, min(max(length, self._within.length + node_bits), longest))]
        bases = list(POD_RANGES[self._family])
        if known := [*self._given, *map(Cidr.host, chain(*self._pods.values()))]:
            near = cover(known)
            near = Cidr.around(near.first, min(near.length, _CLUSTER_LENGTH[self._family]))
            bases = [near, *bases] if near.length >= _WIDEST[self._family] else bases
        roomy = [base for base in bases if base.length + node_bits <= length]
        return [(base, length) for base in roomy or bases]

    def _take(self, name: str, cidr: Cidr | None) -> bool:
        if cidr is None or not self._suits(name, cidr):
            return False
        self._made.add(cidr)
        self._holders.update(_enclosing(cidr))
        node = self._inventory.nodes[name]
        node.spec.pod_cidrs = [*node.spec.pod_cidrs, str(cidr)]
        if ("Node", name) in self._inventory.sources:
            self._inventory.assumptions.add("Made up podCIDRs for nodes", name)
        return True

    def _suits(self, name: str, cidr: Cidr) -> bool:
        own = {address for address in self._pods.get(name, ()) if address in cidr}
        gateway = (int.from_bytes(cidr.first) + 1).to_bytes(len(cidr.first))
        return (
            cidr.size >= self._load[name] + _UNUSABLE_ADDRESSES
            and self._in_use.count_in(cidr) == len(own)
            and gateway not in own
            and not self._given_starts.count_in(cidr)
            and not self._index.node_holding(cidr.first)
            and cidr not in self._holders
            and self._made.isdisjoint(_enclosing(cidr))
        )


# Each of a repository's clusters makes up the same few ranges.
@lru_cache(maxsize=64)
def _enclosing(cidr: Cidr) -> frozenset[Cidr]:
    return frozenset(Cidr.around(cidr.first, length) for length in range(cidr.length + 1))


def _split(base: Cidr, length: int, start: int) -> Iterator[Cidr]:
    size, first = len(base.first), int.from_bytes(base.first)
    step = 1 << (8 * size - length)
    for number in range(first + start * step, first + base.size - step + 1, step):
        yield Cidr(number.to_bytes(size), length)


def cluster_ranges(inventory: Inventory, families: Sequence[Family]) -> tuple[Cidr, ...]:
    """For each family, one range that holds every pod, if there is a believable one."""
    others = AddressSet(_other_addresses(inventory))
    node_ranges = list(RangeIndex(inventory).owners)
    found = []
    for family in families:
        addresses = list(chain(*_pod_addresses(inventory, family).values()))
        pods = [Cidr.host(min(addresses)), Cidr.host(max(addresses))] if addresses else []
        ranges = [cidr for cidr in node_ranges if cidr.family is family]
        covers = (cover(each) for each in (ranges + pods, pods) if each)
        tight = next((each for each in covers if each.length >= _WIDEST[family]), None)
        if tight is None:
            statement = "Found no one range that holds all pods, so there is no cluster CIDR for"
            inventory.assumptions.add(statement, family)
            continue
        usual = Cidr.around(tight.first, min(tight.length, _CLUSTER_LENGTH[family]))
        found.append(tight if others.count_in(usual) else usual)
    return tuple(found)
