"""Completes the Pods: which of them run, and their addresses."""

from collections.abc import Mapping

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, family_of, format_address, parse_address
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.nodes import primary_ips, ranges_of
from simulator.inputs.ranges import Pool, hosts
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Pod


def drop_pods_that_are_not_running(inventory: Inventory) -> None:
    """A finished pod still shows its address, which another may have by now."""
    for key, pod in list(inventory.pods.items()):
        status = pod.status
        is_waiting = (pod.was_applied or status.phase == "Pending") and not status.pod_addresses
        if is_waiting or status.has_ended:
            inventory.idle_pods[key] = inventory.pods.pop(key)
            status.phase = status.phase if status.has_ended else "Pending"
            inventory.assumptions.add("Left out pods that have finished or not started", key)


def is_ready(pod: schema.Pod) -> bool:
    for condition in pod.status.conditions:
        if condition.type == "Ready":
            return condition.holds
    return not pod.was_applied and pod.status.phase in ("", "Running")


def addresses_of(pod: schema.Pod) -> list[Address]:
    status = pod.status
    # Each step asks this of every pod, and admission has refused any address that is malformed.
    if len(listed := status.pod_ips) == 1:
        return [parse_address(listed[0].ip)]
    return addresses_in(status.pod_addresses) if listed or status.pod_ip else []


def set_addresses(pod: schema.Pod, addresses: list[Address]) -> None:
    pod.status.pod_ips = [schema.Ip(ip=format_address(each)) for each in addresses]
    pod.status.pod_ip = pod.status.pod_ips[0].ip


def address_pods(inventory: Inventory, earlier: Mapping[Key, Pod]) -> None:
    """Give each pod that has no address one in each of its node's families."""
    waiting: dict[str, list[schema.Pod]] = {}
    for key in sorted(key for key, pod in inventory.pods.items() if not pod.status.pod_addresses):
        pod = inventory.pods[key]
        waiting.setdefault(pod.spec.node_name, []).append(pod)
    if not waiting:
        return
    taken = {address for pod in inventory.pods.values() for address in addresses_of(pod)}
    numbers = {
        family: {int.from_bytes(each) for each in taken if family_of(each) is family}
        for family in Family
    }
    for name, pods in waiting.items():
        node = inventory.nodes[name]
        networked = [pod for pod in pods if not pod.spec.host_network]
        by_family = [
            _allocate(inventory, networked, cidr, numbers[family], earlier)
            for family, cidr in ranges_of(node).items()
        ]
        for pod in pods:
            if pod.spec.host_network:
                set_addresses(pod, list(primary_ips(node).values()))
            else:
                set_addresses(pod, [allocated[pod.key] for allocated in by_family])


def _allocate(
    inventory: Inventory,
    pods: list[schema.Pod],
    cidr: Cidr,
    taken: set[int],
    earlier: Mapping[Key, Pod],
) -> dict[Key, Address]:
    # The first address is the node's own.
    usable = hosts(cidr, skip=2)
    fewer, more = (usable, taken) if len(usable) < len(taken) else (taken, usable)
    pool = Pool([usable], (number for number in fewer if number in more))
    allocated = {
        pod.key: address
        for pod in pods
        if pod.key in earlier
        for address in earlier[pod.key].addresses
        if address in cidr and pool.claim(int.from_bytes(address))
    }
    for pod in (each for each in pods if each.key not in allocated):
        number = pool.allocate(pod.key)
        if number is None:
            reason = f"no address is left for pod {pod.key} in {pod.spec.node_name}'s range, {cidr}"
            raise inventory.error(pod, reason)
        allocated[pod.key] = number.to_bytes(len(cidr.first))
    return allocated
