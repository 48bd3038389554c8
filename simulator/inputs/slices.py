"""Makes the EndpointSlices that Kubernetes' two controllers would: from pods and from Endpoints."""

from collections.abc import Iterator
from typing import TypeAlias

from proxy.cluster.objects import HEADLESS_LABEL, SERVICE_NAME_LABEL, ZONE_LABEL
from proxy.net import family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import MANAGED_BY_LABEL, SLICE_CONTROLLER, Inventory
from simulator.inputs.kinds import KINDS, LEADER_ANNOTATION, TOPOLOGY_ANNOTATIONS
from simulator.inputs.limits import MAX_DERIVED_ENDPOINTS
from simulator.inputs.pods import addresses_of, is_ready
from simulator.inputs.selection import LabelIndex
from simulator.model.addresses import address_or_none

_MIRRORING_CONTROLLER = "endpointslicemirroring-controller.k8s.io"
_SKIP_MIRROR_LABEL = "endpointslice.kubernetes.io/skip-mirror"
_ENDPOINTS_PER_SLICE = 100
_MIRRORED_PER_SUBSET = 1000

# Name, protocol, number and application protocol.
_Port: TypeAlias = tuple[str, str, int | None, str | None]
# Endpoints by address type and ports, which all those in one slice share.
_Groups: TypeAlias = dict[tuple[str, tuple[_Port, ...]], list[schema.Endpoint]]


def mirror_endpoints(inventory: Inventory) -> None:
    managers = {
        (each.service_key, each.metadata.labels.get(MANAGED_BY_LABEL))
        for each in inventory.slices.values()
    }
    described = inventory.services_with_slices()
    for key, endpoints in sorted(inventory.endpoints.items()):
        service = inventory.services.get(key)
        if not service or key in described or (key, _MIRRORING_CONTROLLER) in managers:
            continue
        metadata = endpoints.metadata
        if service.spec.selector:
            # Only a dump's Endpoints say what the selector found. Others would be overwritten.
            manager = SLICE_CONTROLLER if endpoints.was_applied else None
        else:
            is_skipped = metadata.labels.get(_SKIP_MIRROR_LABEL) == "true"
            is_lock = LEADER_ANNOTATION in metadata.annotations
            manager = None if is_skipped or is_lock else _MIRRORING_CONTROLLER
        if manager:
            _add_slices(inventory, endpoints, manager, _mirrored(endpoints))
            inventory.assumptions.add("Made EndpointSlices from the Endpoints of", key)


def _mirrored(endpoints: schema.Endpoints) -> _Groups:
    groups: _Groups = {}
    for subset in endpoints.subsets:
        ports = tuple((p.name or "", p.protocol, p.port, p.app_protocol) for p in subset.ports)
        listed = [(each, True) for each in subset.addresses]
        listed += [(each, False) for each in subset.not_ready_addresses]
        for each, ready in listed[:_MIRRORED_PER_SUBSET]:
            if address := address_or_none(each.ip):
                endpoint = schema.Endpoint(
                    addresses=[format_address(address)],
                    conditions=schema.Conditions(ready=ready),
                    hostname=each.hostname,
                    node_name=each.node_name,
                    target_ref=each.target_ref,
                )
                groups.setdefault((family_of(address).value, ports), []).append(endpoint)
    return groups


def derive_slices(inventory: Inventory) -> None:
    described = inventory.services_with_slices()
    lacking = [
        (key, service)
        for key, service in sorted(inventory.services.items())
        if key not in described and service.spec.selector and service.spec.type != "ExternalName"
    ]
    pods = LabelIndex(
        (pod.metadata.namespace, pod.metadata.labels, pod)
        for pod in map(inventory.pods.__getitem__, sorted(inventory.pods) if lacking else ())
    )
    selections, total = [], 0
    for key, service in lacking:
        chosen = pods.select(service.metadata.namespace, service.spec.selector)
        selections.append((key, service, chosen))
        if (total := total + len(chosen)) > MAX_DERIVED_ENDPOINTS:
            reason = f"brings the cluster past the limit of {MAX_DERIVED_ENDPOINTS:,} endpoints"
            raise inventory.error(service, reason, "spec", "selector")
    for key, service, chosen in selections:
        _add_slices(inventory, service, SLICE_CONTROLLER, _selected(inventory, service, chosen))
        inventory.assumptions.add("Made EndpointSlices from the selectors of", key)
        if _wants_automatic_hints(service):
            statement = "Gave no topology hints, since mode Auto depends on the nodes' CPUs, to"
            inventory.assumptions.add(statement, key)


def _selected(inventory: Inventory, service: schema.Service, pods: list[schema.Pod]) -> _Groups:
    groups: _Groups = {}
    for pod in pods:
        ports = tuple(_resolved_ports(service, pod))
        for address in addresses_of(pod):
            if (family := family_of(address).value) in service.spec.ip_families:
                endpoint = _endpoint(inventory, service, pod, format_address(address))
                groups.setdefault((family, ports), []).append(endpoint)
    found = {family for family, _ in groups}
    return groups | {(family, ()): [] for family in service.spec.ip_families if family not in found}


def _resolved_ports(service: schema.Service, pod: schema.Pod) -> Iterator[_Port]:
    for port in service.spec.ports:
        number = port.target_port
        if isinstance(number, str):
            number = pod.spec.named_ports.get((number, port.protocol), 0)
        if number:
            yield port.name, port.protocol, number, port.app_protocol


def _endpoint(
    inventory: Inventory, service: schema.Service, pod: schema.Pod, address: str
) -> schema.Endpoint:
    serving, terminating = is_ready(pod), pod.metadata.deletion_timestamp is not None
    ready = service.spec.publish_not_ready_addresses or (serving and not terminating)
    node = pod.spec.node_name
    zone = inventory.nodes[node].metadata.labels.get(ZONE_LABEL)
    metadata = pod.metadata
    hostname = pod.spec.hostname if pod.spec.subdomain == service.metadata.name else ""
    return schema.Endpoint(
        addresses=[address],
        conditions=schema.Conditions(ready=ready, serving=serving, terminating=terminating),
        hostname=hostname or None,
        node_name=node,
        zone=zone,
        hints=_hints(service, node, zone) if ready else None,
        target_ref=schema.Reference(kind="Pod", namespace=metadata.namespace, name=metadata.name),
    )


def _hints(service: schema.Service, node: str, zone: str | None) -> schema.Hints | None:
    preference = service.spec.traffic_distribution
    if preference not in ("PreferClose", "PreferSameZone", "PreferSameNode"):
        return None
    zones = [schema.Hint(name=zone)] if zone else []
    nodes = [schema.Hint(name=node)] if preference == "PreferSameNode" else []
    if _wants_automatic_hints(service) or not (zones or nodes):
        return None
    return schema.Hints(for_zones=zones, for_nodes=nodes)


def _wants_automatic_hints(service: schema.Service) -> bool:
    annotations = service.metadata.annotations
    mode = next((annotations[name] for name in TOPOLOGY_ANNOTATIONS if name in annotations), None)
    return mode in ("Auto", "auto")


def _add_slices(inventory: Inventory, owner: schema.Object, manager: str, groups: _Groups) -> None:
    labels = owner.metadata.labels | {
        SERVICE_NAME_LABEL: owner.metadata.name,
        MANAGED_BY_LABEL: manager,
    }
    if isinstance(owner, schema.Service) and owner.spec.is_headless:
        labels[HEADLESS_LABEL] = ""
    names = {family: _free_names(inventory, owner, family) for family, _ in groups}
    for (family, ports), endpoints in groups.items():
        for start in range(0, len(endpoints) or 1, _ENDPOINTS_PER_SLICE):
            metadata = schema.Metadata(
                name=next(names[family]), namespace=owner.metadata.namespace, labels=labels
            )
            new = schema.EndpointSlice(
                api_version=KINDS["EndpointSlice"].api_version,
                kind="EndpointSlice",
                metadata=metadata,
                address_type=family,
                endpoints=endpoints[start : start + _ENDPOINTS_PER_SLICE],
                ports=[
                    schema.EndpointPort(name=name, protocol=protocol, port=port, app_protocol=app)
                    for name, protocol, port, app in ports
                ],
            )
            inventory.add(new, made_from=owner)


def _free_names(inventory: Inventory, owner: schema.Object, family: str) -> Iterator[str]:
    number = 0
    while True:
        name = f"{owner.metadata.name}-{family.lower()}-{number}"
        if f"{owner.metadata.namespace}/{name}" not in inventory.slices:
            yield name
        number += 1
