"""Does what a control plane would do with the input, step by step, to arrive at a Cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import msgspec

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, family_of
from simulator.inputs import inference, overlay, pod_ranges, pods, schema, slices, workloads
from simulator.inputs import nodes as node_steps
from simulator.inputs.admission import admit
from simulator.inputs.allocation import allocate
from simulator.inputs.inventory import Inventory
from simulator.inputs.publishing import MADE_UP, publish
from simulator.inputs.reader import collector_paused as collector_paused
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.model.sourced import Sourced

T = TypeVar("T")

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


@collector_paused()
def build_cluster(
    documents: Iterable[Sourced],
    nodes: int | None = None,
    previous: Cluster | None = None,
    pod_cidrs: Sequence[Cidr] = (),
    families: Sequence[Family] = (),
    namespace: str = "default",
    keep_going: bool = False,
) -> Cluster:
    """Complete `documents`, or raise InputError.

    `nodes` is the least number of nodes. Objects that are also in `previous` keep the addresses,
    ports and nodes that they had there. Made-up pods lie in `pod_cidrs`, and made-up nodes have
    `families`: by default those that the input shows, or else both. `namespace` is that of the
    objects that name none. With `keep_going`, a bad object is left out and listed in `refused`.
    """
    inventory = Inventory(documents, namespace, keep_going)
    admit(inventory)
    previous = previous or Cluster()
    slices.mirror_endpoints(inventory)
    idle = overlay.reconcile(inventory)
    pods.drop_pods_that_are_not_running(inventory)
    node_steps.add_missing_nodes(inventory, nodes)
    families = families or _cluster_families(inventory)
    _place_pods(inventory, idle, previous)
    _give_addresses(inventory, families, pod_cidrs, previous)
    earlier = _earlier(previous, "Service", schema.Service) | inventory.replaced_services
    _keep_made_up_service_cidrs(inventory, previous)
    allocate(inventory, families, earlier, set(_host_addresses(inventory)))
    _date_new_services(inventory, earlier)
    overlay.drop_slices_of_rewritten_services(inventory)
    slices.derive_slices(inventory)
    return publish(inventory, families)


def _earlier(previous: Cluster, kind: str, shape: type[T]) -> dict[Key, T]:
    return {
        key: msgspec.convert(document, shape)
        for (its_kind, key), document in previous.documents.items()
        if its_kind == kind
    }


def _cluster_families(inventory: Inventory) -> list[Family]:
    """The primary first."""
    shown = [
        Cidr.parse(text).family
        for each in inventory.service_cidrs.values()
        for text in each.spec.cidrs
    ]
    shown += [each for node in inventory.nodes.values() for each in node_steps.families_of(node)]
    if not shown:
        services = inventory.services.values()
        primary = {
            family_of(ip) for each in services for ip in addresses_in([each.spec.cluster_ip])
        }
        shown = [Family.IPV6, Family.IPV4] if primary == {Family.IPV6} else list(Family)
    return list(dict.fromkeys(shown))


def _place_pods(inventory: Inventory, idle: list[schema.Workload], previous: Cluster) -> None:
    holders = pod_ranges.RangeIndex(inventory)
    inference.infer_pods(inventory, holders.node_holding)
    nodes = reversed(inventory.nodes.items())
    hosts = {address: name for name, node in nodes for address in node_steps.ips_of(node)}
    for pod in inventory.pods.values():
        if not pod.spec.node_name and (addresses := pods.addresses_of(pod)):
            node_of = hosts.get if pod.spec.host_network else holders.node_holding
            pod.spec.node_name = node_of(addresses[0]) or ""
    scheduler = workloads.Scheduler(inventory, previous.pods)
    workloads.place_pods(inventory, scheduler)
    workloads.run_workloads(inventory, idle, scheduler)


def _give_addresses(
    inventory: Inventory, families: Sequence[Family], pod_cidrs: Sequence[Cidr], previous: Cluster
) -> None:
    by_node = {
        name: node_steps.families_of(node) or list(families)
        for name, node in inventory.nodes.items()
    }
    for pod in inventory.pods.values():
        known = by_node[pod.spec.node_name]
        known += [each for each in map(family_of, pods.addresses_of(pod)) if each not in known]
    earlier = _earlier(previous, "Node", schema.Node)
    node_steps.address_nodes(inventory, by_node, earlier)
    pod_ranges.give_pod_ranges(inventory, by_node, pod_cidrs, earlier)
    # A made-up range may turn out to hold endpoints that name no node.
    inference.infer_pods(inventory, pod_ranges.RangeIndex(inventory).node_holding)
    pods.address_pods(inventory, previous.pods)


def _keep_made_up_service_cidrs(inventory: Inventory, previous: Cluster) -> None:
    for name, old in _earlier(previous, "ServiceCIDR", schema.ServiceCidr).items():
        was_made_up = previous.origins.get(("ServiceCIDR", name)) == MADE_UP
        if was_made_up and name not in inventory.service_cidrs:
            inventory.add(old)


def _host_addresses(inventory: Inventory) -> Iterator[Address]:
    for node in inventory.nodes.values():
        yield from node_steps.ips_of(node)
        yield from (cidr.first for cidr in node_steps.ranges_of(node).values())
    for pod in inventory.pods.values():
        yield from pods.addresses_of(pod)
    yield from (address for address, _, _ in inference.endpoint_addresses(inventory))


def _date_new_services(inventory: Inventory, earlier: Mapping[Key, schema.Service]) -> None:
    """The older of two Services wins an address that both claim, so new ones must be younger."""
    dates = [_created(each) for each in (*inventory.services.values(), *earlier.values())]
    latest = max(filter(None, dates), default=_EPOCH if earlier else None)
    if latest is None:
        return
    now = (latest + timedelta(seconds=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    for key, service in inventory.services.items():
        if not service.metadata.creation_timestamp:
            old = earlier.get(key)
            service.metadata.creation_timestamp = old.metadata.creation_timestamp if old else now


def _created(service: schema.Service) -> datetime | None:
    try:
        created = datetime.fromisoformat(service.metadata.creation_timestamp or "").astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return created if created.year < datetime.max.year else None
