"""Completes the Nodes: those the input only mentions, those it lacks, and their addresses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count

from proxy.cluster.objects import ZONE_LABEL
from proxy.net import Address, Cidr, Family, family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.limits import MAX_MADE_UP_NODES
from simulator.inputs.ranges import NODE_RANGES, hosts
from simulator.model.addresses import addresses_in
from simulator.model.cluster import InputError

_DEFAULT_COUNT = 3
_WORKER = re.compile(r"worker-([1-9][0-9]{0,3})")
_ZONES = ("zone-a", "zone-b", "zone-c")
_WELL_KNOWN_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


def ips_of(node: schema.Node, kinds: Sequence[str] = ("InternalIP", "ExternalIP")) -> list[Address]:
    entries = node.status.addresses
    return addresses_in(each.address for kind in kinds for each in entries if each.type == kind)


def primary_ips(node: schema.Node) -> dict[Family, Address]:
    found: dict[Family, Address] = {}
    for address in ips_of(node):
        found.setdefault(family_of(address), address)
    return found


def ranges_of(node: schema.Node) -> dict[Family, Cidr]:
    return {cidr.family: cidr for cidr in map(Cidr.parse, node.spec.pod_cidrs)}


def families_of(node: schema.Node) -> list[Family]:
    return list(dict.fromkeys((*primary_ips(node), *ranges_of(node))))


def worker_number(name: str) -> int | None:
    match = _WORKER.fullmatch(name)
    return int(match[1]) if match else None


def add_missing_nodes(inventory: Inventory, wanted: int | None) -> None:
    """Add the nodes that pods and endpoints name, then workers until there are `wanted`."""
    if wanted is not None and not 0 < wanted <= MAX_MADE_UP_NODES:
        raise InputError(f"the number of nodes must be from 1 to {MAX_MADE_UP_NODES}, not {wanted}")
    given = set(inventory.nodes)
    _add_mentioned_nodes(inventory)
    if wanted is None:
        is_made_up = not given and all(map(worker_number, inventory.nodes))
        wanted = _DEFAULT_COUNT if is_made_up else 0
    elif wanted < len(inventory.nodes):
        statement = f"Kept more nodes than the {wanted} asked for, since the input has"
        inventory.assumptions.add(statement, str(len(inventory.nodes)))
    names = (f"worker-{number}" for number in count(1))
    while len(inventory.nodes) < wanted:
        if (name := next(names)) not in inventory.nodes:
            inventory.add(_new_node(name))
            inventory.assumptions.add("Made up nodes", name)
    for name, node in inventory.nodes.items():
        labels = node.metadata.labels
        if not node.was_applied:
            labels = {**_WELL_KNOWN_LABELS, "kubernetes.io/hostname": name, **labels}
        if name not in given and (number := worker_number(name)):
            labels.setdefault(ZONE_LABEL, _ZONES[(number - 1) % len(_ZONES)])
        node.metadata.labels = labels


def _new_node(name: str) -> schema.Node:
    return schema.Node(api_version="v1", kind="Node", metadata=schema.Metadata(name=name))


def _add_mentioned_nodes(inventory: Inventory) -> None:
    given = set(inventory.nodes)
    for name, witness, addresses, zone in _mentions(inventory):
        if name not in inventory.nodes:
            inventory.add(_new_node(name), made_from=witness)
            inventory.assumptions.add("Added nodes that only pods or endpoints name", name)
        node = inventory.nodes[name]
        if addresses and not ips_of(node):
            for address in addresses_in(addresses):
                _add_internal_ip(node, address)
        if zone and name not in given:
            node.metadata.labels.setdefault(ZONE_LABEL, zone)


def _mentions(inventory: Inventory) -> Iterator[tuple[str, schema.Object, list[str], str | None]]:
    """Each naming of a node: by what, and with what addresses and zone."""
    for pod in inventory.pods.values():
        if pod.spec.node_name:
            own = pod.status.pod_addresses if pod.spec.host_network else []
            yield pod.spec.node_name, pod, pod.status.host_addresses or own, None
    for workload in inventory.workloads.values():
        if workload.spec.template and workload.spec.template.spec.node_name:
            yield workload.spec.template.spec.node_name, workload, [], None
    for endpoint_slice in inventory.slices.values():
        for endpoint in endpoint_slice.endpoints:
            if endpoint.node_name:
                yield endpoint.node_name, endpoint_slice, [], endpoint.zone


def _add_internal_ip(node: schema.Node, address: Address) -> None:
    entry = schema.NodeAddress(type="InternalIP", address=format_address(address))
    node.status.addresses = [*node.status.addresses, entry]


def address_nodes(
    inventory: Inventory,
    families: Mapping[str, Sequence[Family]],
    earlier: Mapping[str, schema.Node],
) -> None:
    """Give each node an InternalIP in each of its `families`."""
    taken = _given_addresses(inventory)
    # Names like worker-2 go first, so that they get the addresses that go with their numbers.
    order = sorted(inventory.nodes, key=lambda name: (worker_number(name) is None, name))
    order.sort(key=lambda name: name not in earlier)
    spare = {family: _numbered_addresses(family) for family in Family}
    for name in order:
        node = inventory.nodes[name]
        internal = set(map(family_of, ips_of(node, ["InternalIP"])))
        for family in (each for each in families[name] if each not in internal):
            address = primary_ips(node).get(family)
            if address is None:
                candidates = chain(_preferred(name, family, earlier), spare[family])
                address = next(each for each in candidates if each not in taken)
                taken.add(address)
                if ("Node", name) in inventory.sources:
                    inventory.assumptions.add("Made up addresses for nodes", name)
            _add_internal_ip(node, address)


def _given_addresses(inventory: Inventory) -> set[Address]:
    owners: dict[Address, str] = {}
    for name, node in inventory.nodes.items():
        for address in primary_ips(node).values():
            if (owner := owners.setdefault(address, name)) != name:
                reason = f"nodes {owner} and {name} both have the address {format_address(address)}"
                raise inventory.error(node, reason)
    return {address for node in inventory.nodes.values() for address in ips_of(node)}


def _preferred(name: str, family: Family, earlier: Mapping[str, schema.Node]) -> Iterator[Address]:
    if name in earlier and (address := primary_ips(earlier[name]).get(family)):
        yield address
    usable = hosts(NODE_RANGES[family][0], skip=10)
    if (number := worker_number(name)) and number < len(usable):
        yield usable[number].to_bytes(family.address_size)


def _numbered_addresses(family: Family) -> Iterator[Address]:
    for cidr in NODE_RANGES[family]:
        for number in hosts(cidr, skip=11):
            yield number.to_bytes(family.address_size)
