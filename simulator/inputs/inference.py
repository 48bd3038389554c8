"""Works out pods from the endpoints that show them, for dumps that have no Pods."""

from collections.abc import Callable, Iterator

from proxy.cluster.objects import SERVICE_NAME_LABEL
from proxy.net import Address, family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory, is_from_selector
from simulator.inputs.nodes import ips_of
from simulator.inputs.pods import addresses_of, set_addresses
from simulator.model.addresses import address_or_none

_SOME_TIME = "2000-01-01T00:00:00Z"


def endpoint_addresses(
    inventory: Inventory,
) -> Iterator[tuple[Address, schema.Endpoint, schema.EndpointSlice]]:
    for _, endpoint_slice in sorted(inventory.slices.items()):
        for endpoint in endpoint_slice.endpoints:
            if endpoint.addresses and (address := address_or_none(endpoint.addresses[0])):
                yield address, endpoint, endpoint_slice


def infer_pods(inventory: Inventory, node_holding: Callable[[Address], str | None]) -> None:
    """Add a pod for each endpoint that is on a node and that no pod answers for."""
    known = {address for pod in inventory.pods.values() for address in addresses_of(pod)}
    node_ips = {address: name for name, node in inventory.nodes.items() for address in ips_of(node)}
    given = set(inventory.pods)
    found: dict[Address, schema.Pod] = {}
    for address, endpoint, endpoint_slice in endpoint_addresses(inventory):
        node = node_ips.get(address) or endpoint.node_name or node_holding(address)
        if address in known or not node:
            continue
        if not (pod := found.get(address)):
            pod = found[address] = _pod_behind(inventory, endpoint, endpoint_slice, node, address)
            pod.spec.host_network = address in node_ips
            pod.spec.node_name = node
            set_addresses(pod, [*addresses_of(pod), address])
        if pod.key not in given:
            _describe(inventory, pod, endpoint, endpoint_slice)


def _pod_behind(
    inventory: Inventory,
    endpoint: schema.Endpoint,
    endpoint_slice: schema.EndpointSlice,
    node: str,
    address: Address,
) -> schema.Pod:
    target = endpoint.target_ref or schema.Reference()
    namespace = target.namespace or endpoint_slice.metadata.namespace
    name = target.name if target.kind in ("", "Pod") else ""
    if pod := inventory.pods.get(f"{namespace}/{name}"):
        has_room = family_of(address) not in map(family_of, addresses_of(pod))
        if has_room and pod.spec.node_name in ("", node):
            return pod
    if pod or not name:
        stem = endpoint_slice.metadata.labels.get(SERVICE_NAME_LABEL, "endpoint")
        name = f"{stem}-{format_address(address).replace('.', '-').replace(':', '-')}"
    pod = schema.Pod(
        api_version="v1", kind="Pod", metadata=schema.Metadata(name=name, namespace=namespace)
    )
    inventory.add(pod, made_from=endpoint_slice)
    inventory.assumptions.add("Added pods that only endpoints show", pod.key)
    return pod


def _describe(
    inventory: Inventory,
    pod: schema.Pod,
    endpoint: schema.Endpoint,
    endpoint_slice: schema.EndpointSlice,
) -> None:
    """Give the pod the labels, ports and state that it must have to be this endpoint."""
    key = endpoint_slice.service_key
    service = inventory.replaced_services.get(key) or inventory.services.get(key)
    if not service or not service.spec.selector or not is_from_selector(endpoint_slice):
        return
    pod.metadata.labels = pod.metadata.labels | service.spec.selector
    numbers = {port.name: port.port for port in endpoint_slice.ports}
    ports = [
        schema.ContainerPort(
            name=port.target_port if isinstance(port.target_port, str) else "",
            protocol=port.protocol,
            container_port=number,
        )
        for port in service.spec.ports
        if (number := numbers.get(port.name))
    ]
    if ports:
        container = schema.Container(name=service.metadata.name, ports=ports)
        pod.spec.containers = [*pod.spec.containers, container]
    conditions = endpoint.conditions or schema.Conditions()
    is_serving = conditions.ready is not False if conditions.serving is None else conditions.serving
    pod.status.conditions = [schema.Condition(type="Ready", status=str(is_serving))]
    if conditions.terminating:
        pod.metadata.deletion_timestamp = _SOME_TIME
