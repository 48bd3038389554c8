"""Remembers which Services are in the table, and works out the part that a change touches."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from proxy.backends.nftables import sets
from proxy.backends.nftables.counters import counter_specs
from proxy.backends.nftables.elements import Rendering
from proxy.backends.nftables.pool_elements import PoolUse, pool_elements
from proxy.backends.nftables.rosters import ROSTERS, Roster, roster_chain
from proxy.backends.nftables.shapes import ChainShape, SetShape, Shape
from proxy.backends.nftables.skeleton import skeleton
from proxy.backends.nftables.slots import keep_order, order_as_found
from proxy.cluster.objects import Key
from proxy.kernel.nftables.api import Chain, Elements, Table
from proxy.net import Address
from proxy.plan.model import NodePlan, Plan, ServicePlan

_Shared = TypeVar("_Shared", bound=Hashable)
_Item = TypeVar("_Item")

_POOLS_AT_ONCE = 200
_HAIRPINS_AT_ONCE = 10_000


class Contents:
    def __init__(self) -> None:
        self._node: NodePlan | None = None
        self._services: dict[Key, ServicePlan] = {}
        # How many users each shared thing has.
        self._first_shapes: Counter[Shape] = Counter()
        self._shapes: Counter[Shape] = Counter()
        self._hairpins: Counter[Address] = Counter()
        self._cluster_ips: Counter[Address] = Counter()
        self._rosters: set[Roster] = set()

    def successor(self) -> "Contents":
        """Another, whose `whole` keeps the order that this one has given to each pool."""
        other = Contents()
        other._services = dict(self._services)
        return other

    def adopt_seniority(self, plan: Plan, chains: Mapping[str, Chain]) -> None:
        """The kernel's chains are the only record of which endpoints have served longest."""
        for key, service in plan.services.items():
            if service.affinity_seconds:
                self._services[key] = order_as_found(service, chains)

    def services(self) -> Collection[ServicePlan]:
        return self._services.values()

    def whole(self, plan: Plan) -> Table:
        """Take in the whole plan, and return the table that it comes to."""
        table, rest = self.whole_in_parts(plan)
        for name, elements in rest:
            table.elements[name].update(elements)
        return table

    def whole_in_parts(self, plan: Plan) -> tuple[Table, Iterator[tuple[str, Elements]]]:
        """The same, with the endpoints' elements apart and made as they are asked for.

        Those are nearly all of a table, so a caller that doesn't keep them saves much memory.
        """
        for key in self._services.keys() - plan.services.keys():
            self._take_in(key, None)
        rendering = Rendering(plan.node.counts_connections)
        for key, service in plan.services.items():
            self._take_in(key, service)
            rendering.add(self._services[key])
        for users in (self._first_shapes, self._shapes, self._hairpins, self._cluster_ips):
            users.clear()
        self._rosters.clear()
        self._hairpins.update(rendering.hairpins)
        rest = _endpoint_elements(rendering.pools, self._hairpins)
        rendering.pools, rendering.hairpins = [], []
        _, table = self._swap(Rendering(), rendering, plan.node)
        table.chains.setdefault(ROSTERS, Chain())
        table.sets = sets.set_specs(plan.node.family) | table.sets
        if plan.node.counts_connections:
            table.sets |= counter_specs(plan.node.family)
        self._node = plan.node
        return _with_node(table, plan.node, (), self._on_demand()), rest

    def change(self, plan: Plan, changed: Collection[Key]) -> tuple[Table, Table]:
        """Take in some Services, and return their part of the table, before and after."""
        old, new = (Rendering(plan.node.counts_connections) for _ in range(2))
        for key in changed:
            if key in self._services:
                old.add(self._services[key])
            self._take_in(key, plan.services.get(key))
            if key in self._services:
                new.add(self._services[key])
        old_node, self._node, old_maps = self._node or plan.node, plan.node, self._on_demand()
        is_moved = old_node != plan.node
        old_shapes = list(self._shapes) if is_moved else []
        before, after = self._swap(old, new, plan.node)
        if not is_moved and old_maps == self._on_demand():
            return before, after
        return (
            _with_node(before, old_node, old_shapes, old_maps),
            _with_node(after, plan.node, self._shapes if is_moved else (), self._on_demand()),
        )

    def _on_demand(self) -> list[str]:
        return [name for name, shape in sets.ON_DEMAND.items() if shape in self._shapes]

    def _take_in(self, key: Key, service: ServicePlan | None) -> None:
        old = self._services.pop(key, None)
        if service is not None:
            self._services[key] = keep_order(old, service)

    def _swap(self, old: Rendering, new: Rendering, node: NodePlan) -> tuple[Table, Table]:
        first_shapes = _recount(self._first_shapes, old.shapes, new.shapes)
        shapes = _recount(self._shapes, *map(_with_needs, first_shapes))
        hairpins = _recount(self._hairpins, old.hairpins, new.hairpins)
        cluster_ips = _recount(self._cluster_ips, old.cluster_ips, new.cluster_ips)
        before, after = (
            _part(rendering, node, shapes[side], hairpins[side], cluster_ips[side])
            for side, rendering in enumerate((old, new))
        )
        if come_or_gone := {each for side in shapes for each in side if isinstance(each, Roster)}:
            before.chains[ROSTERS] = roster_chain(self._rosters, node.family)
            self._rosters ^= come_or_gone
            after.chains[ROSTERS] = roster_chain(self._rosters, node.family)
        return before, after


def _with_needs(shapes: Iterable[Shape]) -> list[Shape]:
    return [each for shape in shapes for each in (shape, *_with_needs(shape.needs()))]


def _recount(
    users: Counter[_Shared], released: Iterable[_Shared], taken: Collection[_Shared]
) -> tuple[list[_Shared], list[_Shared]]:
    """Return the things that lost their last user, and those that gained their first."""
    # Releasing comes first, or an old key would be kept in memory beside the plan's equal one.
    let_go = {}
    for thing in released:
        users[thing] -= 1
        if not users[thing]:
            let_go[thing] = users.pop(thing)
    known = len(users)
    users.update(taken)
    # The new keys are the last ones, which spares a first sync a lookup for every endpoint.
    new = list(islice(reversed(users), len(users) - known))[::-1]
    return [each for each in let_go if each not in users], [e for e in new if e not in let_go]


def _part(
    rendering: Rendering,
    node: NodePlan,
    shapes: list[Shape],
    hairpins: list[Address],
    cluster_ips: list[Address],
) -> Table:
    elements = dict(rendering.elements) | pool_elements(rendering.pools)
    elements[sets.HAIRPINS] = _hairpin_elements(hairpins)
    elements[sets.SERVICE_ADDRESSES] = dict.fromkeys(cluster_ips)
    specs = {}
    for each in shapes:
        if isinstance(each, SetShape):
            specs[each.name] = each.spec(node.family)
            elements.setdefault(each.name, each.elements())
    return Table(_chains(shapes, node), dict(sorted(specs.items())), elements)


def _endpoint_elements(
    pools: Iterable[PoolUse], hairpins: Iterable[Address]
) -> Iterator[tuple[str, Elements]]:
    for some in _batches(pools, _POOLS_AT_ONCE):
        yield from pool_elements(some).items()
    for addresses in _batches(hairpins, _HAIRPINS_AT_ONCE):
        yield sets.HAIRPINS, _hairpin_elements(addresses)


def _hairpin_elements(addresses: list[Address]) -> Elements:
    return dict.fromkeys([address + address for address in addresses])


def _batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    left = iter(items)
    while batch := list(islice(left, size)):
        yield batch


def _with_node(
    table: Table, node: NodePlan, shapes: Iterable[Shape], on_demand: list[str]
) -> Table:
    """Adds all that depends on the node, which these shapes' rules do too."""
    table.chains = skeleton(node, on_demand) | table.chains | _chains(shapes, node)
    table.elements[sets.NODE_PORT_ADDRESSES] = dict.fromkeys(node.node_port_addresses or ())
    return table


def _chains(shapes: Iterable[Shape], node: NodePlan) -> dict[str, Chain]:
    chains = (each for each in shapes if isinstance(each, ChainShape))
    return dict(sorted((each.name, Chain(each.rules(node))) for each in chains))
