"""Keeps a health check from counting an endpoint that the kernel doesn't send to."""

from collections.abc import Set

from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Address
from proxy.plan.model import Plan, ServicePlan


def with_fewer_ready(plan: Plan, unreached: Set[tuple[Key, Address]]) -> dict[Key, ServicePlan]:
    """The Services whose health check must say less than the plan does."""
    lowered = {}
    for key in {key for key, _ in unreached if key in plan.services}:
        service = plan.services[key]
        pooled = {each.address for port in service.ports for each in port.local_pool}
        count = sum((key, address) not in unreached for address in pooled)
        if pooled and (check := service.health_check) and count < check.ready_local_addresses:
            check = replace(check, ready_local_addresses=count)
            lowered[key] = replace(service, health_check=check)
    return lowered
