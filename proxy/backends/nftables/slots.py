"""The order of a pool's endpoints, which must stay put while its Service changes."""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec.structs import replace

from proxy.backends.nftables import affinity
from proxy.kernel.nftables.api import Chain
from proxy.plan.model import Endpoint, PortPlan, ServicePlan, Target

Pool: TypeAlias = tuple[Endpoint, ...]


def keep_order(old: ServicePlan | None, new: ServicePlan) -> ServicePlan:
    """`new`, with its endpoints in their old slots or, under affinity, by seniority."""
    if old is None or old is new:
        return new
    arrange = _by_seniority if new.affinity_seconds else _in_slots
    before = {port.name: port for port in old.ports}
    ports = tuple(
        replace(
            port,
            cluster_pool=arrange(was.cluster_pool, port.cluster_pool),
            local_pool=arrange(was.local_pool, port.local_pool),
        )
        if (was := before.get(port.name))
        else port
        for port in new.ports
    )
    return new if ports == new.ports else replace(new, ports=ports)


def order_as_found(service: ServicePlan, chains: Mapping[str, Chain]) -> ServicePlan:
    """A Service with affinity, with its endpoints in the order that the kernel has them in."""

    def ordered(port: PortPlan, pool: Target) -> Pool:
        name = affinity.pick_name(affinity.name_of(service, port), pool)
        ranks = affinity.seniority_in(chains.get(name, Chain()))
        return tuple(
            sorted(port.pool(pool), key=lambda e: ranks.get((e.address, e.port), len(ranks)))
        )

    ports = [
        replace(
            port, cluster_pool=ordered(port, Target.CLUSTER), local_pool=ordered(port, Target.LOCAL)
        )
        for port in service.ports
    ]
    return replace(service, ports=tuple(ports))


def _in_slots(old: Pool, new: Pool) -> Pool:
    if old == new:
        return new
    # It returns the plan's own objects, since their equals in `old` would be kept for this alone.
    unplaced = {each: each for each in new}
    slots = [unplaced.pop(each, None) for each in old[: len(new)]]
    others = iter(unplaced)
    return (*[each or next(others) for each in slots], *others)


def _by_seniority(old: Pool, new: Pool) -> Pool:
    ranks = {(each.address, each.port): rank for rank, each in enumerate(old)}
    return tuple(sorted(new, key=lambda each: ranks.get((each.address, each.port), len(ranks))))
