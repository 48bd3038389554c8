"""Gives Services the addresses and ports that the API server and a load balancer would.

What the input chose is claimed first, then what an earlier version had, and the rest goes by the
hash of the Service's name.
"""

from collections.abc import Mapping, Sequence

from proxy.cluster.objects import Key
from proxy.net import Address, Family, family_of
from simulator.inputs import schema
from simulator.inputs.allocation.cluster_ips import ClusterIps
from simulator.inputs.allocation.load_balancers import LoadBalancerIps
from simulator.inputs.allocation.node_ports import NodePorts
from simulator.inputs.inventory import Inventory
from simulator.model.addresses import addresses_in


def allocate(
    inventory: Inventory,
    families: Sequence[Family],
    earlier: Mapping[Key, schema.Service],
    host_addresses: set[Address],
) -> None:
    """`families` are the cluster's, the primary first."""
    services = [
        service
        for _, service in sorted(inventory.services.items())
        if service.spec.type != "ExternalName"
    ]
    for service in services:
        _choose_policy(inventory, service)
        _choose_families(service, families, earlier.get(service.key))
    for allocator in (
        ClusterIps(inventory, families, host_addresses),
        NodePorts(inventory),
        LoadBalancerIps(inventory, host_addresses),
    ):
        for service in services:
            allocator.claim(service)
        for service in services:
            if old := earlier.get(service.key):
                allocator.keep(service, old)
        for service in services:
            allocator.fill(service)


def _choose_policy(inventory: Inventory, service: schema.Service) -> None:
    spec = service.spec
    if spec.ip_family_policy:
        return
    is_bare = spec.is_headless and not spec.selector
    spec.ip_family_policy = (
        "RequireDualStack" if is_bare or spec.names_two_families else "SingleStack"
    )
    if spec.names_two_families and not is_bare:
        statement = "Set ipFamilyPolicy, without which an API server refuses two families, for"
        inventory.assumptions.add(statement, service.key)


def _choose_families(
    service: schema.Service, available: Sequence[Family], old: schema.Service | None
) -> None:
    spec = service.spec
    chosen = _families_named(spec) or (_families_named(old.spec)[:1] if old else [])
    chosen = chosen or [available[0]]
    # A single-stack cluster may have turned the preference down already.
    is_settled = service.was_applied and spec.ip_families
    gets_both = len(available) > 1 and not is_settled
    policy = spec.ip_family_policy
    if policy == "RequireDualStack" or (policy == "PreferDualStack" and gets_both):
        chosen += [family for family in Family if family not in chosen]
    spec.ip_families = [family.value for family in chosen]


def _families_named(spec: schema.ServiceSpec) -> list[Family]:
    listed = [Family(name) for name in spec.ip_families if name in tuple(Family)]
    return list(dict.fromkeys((*map(family_of, addresses_in(spec.cluster_ips)), *listed)))
