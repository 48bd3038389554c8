"""Chains that frontends share. Each is named for its shape, and exists while a frontend has it.

A frontend's element leads to an Entry, which sorts packets by source and marks them for
masquerading. That leads to a Pick, which draws a slot and looks up the endpoint in it.

Those two are named for their pools' sizes, so scaling a Service can make new ones. The only map
that they use is therefore a PoolMap: any other lookup has a chain of its own.
"""

from typing import NamedTuple, TypeAlias

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import PoolMap, pool_map
from proxy.backends.nftables.sets import Door
from proxy.kernel.nftables.rules import (
    DROP,
    Assign,
    Compare,
    DataType,
    DeleteFromSet,
    Dnat,
    Field,
    InSet,
    Mapped,
    Masked,
    Rule,
    Statement,
    UpdateSet,
    concat,
    goto,
    in_cidr,
    is_local,
    jump,
    rule,
)
from proxy.net import Cidr
from proxy.plan.model import NodePlan, PodInterface, Route, Routes, Target

# Reached only by a packet that straddles a commit. Its sender tries again, whereas a packet that
# went on untranslated would be refused.
_LOST_RACE = rule(DROP, comment="the pool changed under this packet")


class Pick(NamedTuple):
    door: Door
    pool: Target
    size: int

    @property
    def name(self) -> str:
        return f"pick-{self.door.value}-{self.pool.value}-{self.size}"

    def needs(self) -> set["Shape"]:
        return {self, self._map}

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        return rule(Dnat(self._map.draw(node.family, self.size))), _LOST_RACE

    @property
    def _map(self) -> PoolMap:
        return pool_map(self.door, self.pool, self.size)


class StickyPick(NamedTuple):
    """A Pick that prefers the client's last endpoint, while that is still in the pool.

    nft can't feed one lookup into another, so two fields serve as variables: `meta priority`
    holds the Service port's id, and the destination address holds the endpoint's token.
    """

    pool: Target
    size: int
    seconds: int

    @property
    def name(self) -> str:
        return f"pick-sticky-{self.pool.value}-{self.size}-{self.seconds}s"

    def needs(self) -> set["Shape"]:
        return {self, self._map, Recall(self.pool, self.seconds), Pin(self.seconds)}

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        draw = Assign(Field.daddr(node.family), self._map.draw(node.family, self.size))
        return (
            rule(jump(Recall(self.pool, self.seconds).name)),
            rule(draw, goto(Pin(self.seconds).name)),
            _LOST_RACE,
        )

    @property
    def _map(self) -> PoolMap:
        return pool_map(None, self.pool, self.size)


class Identify(NamedTuple):
    """Gives a packet the id of its Service port, for a StickyPick."""

    door: Door

    @property
    def name(self) -> str:
        return f"identify-sticky-{self.door.value}"

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        sticky_id = Mapped(self.door.key(node.family), self.door.sticky_ids)
        return (rule(Assign(Field.PRIORITY, sticky_id)),)


class Recall(NamedTuple):
    """Follows the client's pin if its endpoint is still in the pool, or forgets it and returns."""

    pool: Target
    seconds: int

    @property
    def name(self) -> str:
        return f"recall-{self.pool.value}-{self.seconds}s"

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        token, client = Field.daddr(node.family), sets.pin_key(node.family)
        recall = Assign(token, Mapped(client, sets.STICKY_PINS))
        is_member = InSet(sets.member_key(node.family), sets.STICKY_MEMBERS[self.pool])
        return (
            rule(recall, is_member, goto(Pin(self.seconds).name)),
            rule(DeleteFromSet(sets.STICKY_PINS, client, token)),
        )


class Pin(NamedTuple):
    """Remembers the endpoint that a StickyPick chose, and sends the packet there."""

    seconds: int

    @property
    def name(self) -> str:
        return f"pin-{self.seconds}s"

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        token, client = Field.daddr(node.family), sets.pin_key(node.family)
        target = Mapped(concat(Field.PRIORITY, token, Field.L4PROTO), sets.STICKY_TARGETS)
        # Two rules, so that a full map costs the client its affinity and not its connection.
        remember = rule(UpdateSet(sets.STICKY_PINS, client, token, self.seconds * 1000))
        return remember, rule(Dnat(target)), _LOST_RACE


class Entry(NamedTuple):
    door: Door
    routes: Routes
    cluster_size: int
    local_size: int
    sticky_seconds: int

    @property
    def name(self) -> str:
        words = [self.door.value]
        for source, route in self._exceptions():
            words += [source, self._describe(route)]
        words += ["else" if len(words) > 1 else "all", self._describe(self.routes.outside)]
        if self.sticky_seconds:
            words.append(f"sticky-{self.sticky_seconds}s")
        return "-".join(words)

    def needs(self) -> set["Shape"]:
        """This chain, those that it leads to, and their maps of pools."""
        picks = [self._pick(route.target) for route in self.routes if route.target in sets.POOLS]
        needs: set[Shape] = {self, Identify(self.door)} if self.sticky_seconds else {self}
        return needs.union(*[pick.needs() for pick in picks])

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        rules = [rule(jump(Identify(self.door).name))] if self.sticky_seconds else []
        for source, route in self._exceptions():
            test = is_local(Field.SADDR_TYPE) if source == "node" else _is_from_pod(node)
            if test is not None:
                rules.append(rule(test, *self._follow(route, node)))
        return *rules, rule(*self._follow(self.routes.outside, node))

    def _exceptions(self) -> list[tuple[str, Route]]:
        """The classes of source that need a rule of their own, before the one for all others."""
        pod, node, outside = self.routes
        # A node's address may lie in the pod range, and then it counts as a pod's.
        exceptions = [("pod", pod)] if pod != outside or node != outside else []
        return [*exceptions, ("node", node)] if node != outside else exceptions

    def _size(self, pool: Target) -> int:
        return self.cluster_size if pool is Target.CLUSTER else self.local_size

    def _describe(self, route: Route) -> str:
        if route.target is Target.DROP:
            return "drop"
        return f"{route.target.value}{self._size(route.target)}{'-snat' * route.masquerade}"

    def _pick(self, pool: Target) -> Pick | StickyPick:
        if self.sticky_seconds:
            return StickyPick(pool, self._size(pool), self.sticky_seconds)
        return Pick(self.door, pool, self._size(pool))

    def _follow(self, route: Route, node: NodePlan) -> tuple[Statement, ...]:
        if route.target is Target.DROP:
            return (DROP,)
        onward = goto(self._pick(route.target).name)
        return (_set_mark(node.masquerade_mark), onward) if route.masquerade else (onward,)


Shape: TypeAlias = Entry | Pick | StickyPick | Identify | Recall | Pin | PoolMap


def _set_mark(mark: int) -> Assign:
    others = DataType.MARK.pack(0xFFFFFFFF ^ mark)
    return Assign(Field.MARK, Masked(Field.MARK, others, DataType.MARK.pack(mark)))


def _is_from_pod(node: NodePlan) -> Compare | None:
    match node.pods:
        case Cidr():
            return in_cidr(Field.saddr(node.family), node.pods)
        case PodInterface(name, is_prefix):
            size = 0 if is_prefix else DataType.INTERFACE_NAME.size
            return Compare(Field.IIFNAME, name.encode().ljust(size, b"\0"))
    return None
