"""Does to each object what the API server does on its creation: defaults, then validation."""

from proxy.net import Family, family_of
from simulator.inputs import checks, defaults, schema, templates
from simulator.inputs.checks import FieldError, require
from simulator.inputs.inventory import Inventory
from simulator.inputs.kinds import KINDS
from simulator.inputs.service_validation import validate_service
from simulator.model.sourced import FieldPath

_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


def admit(inventory: Inventory) -> None:
    for replaced in inventory.replaced_services.values():
        defaults.default_service(replaced)
    for objects in (
        inventory.nodes,
        inventory.service_cidrs,
        inventory.services,
        inventory.slices,
        inventory.endpoints,
        inventory.pods,
        inventory.workloads,
    ):
        for each in list(objects.values()):
            try:
                _admit(each)
            except FieldError as error:
                _refuse(inventory, each, error)


def _refuse(inventory: Inventory, refused: schema.Object, error: FieldError) -> None:
    identity = refused.kind, refused.key
    source, field = inventory.sources[identity], error.field
    if field[:2] == ("spec", "template") and (field[2:] or refused.kind == "CronJob"):
        source, field = inventory.templates[identity], field[2:]
    if refused.kind in KINDS or templates.is_understood(inventory.sources[identity]):
        inventory.refuse(source.error(str(error), *field))
    else:
        inventory.assumptions.add("Could not read the pod template of", source.subject)
    inventory.remove(refused)


def _validate_metadata(metadata: schema.Metadata) -> None:
    checks.dns_name(metadata.name, "metadata", "name")
    if metadata.namespace:
        checks.dns_label(metadata.namespace, "metadata", "namespace")


def _admit(new: schema.Object) -> None:
    _validate_metadata(new.metadata)
    match new:
        case schema.Service():
            defaults.default_service(new)
            # What one API server has accepted, an older or newer one's rules must not refuse.
            if not new.was_applied:
                validate_service(new)
        case schema.EndpointSlice():
            defaults.default_endpoint_ports(new.ports)
            if not new.was_applied:
                _validate_slice(new)
        case schema.Endpoints():
            _admit_endpoints(new)
        case schema.Node():
            defaults.default_node(new)
            _validate_node(new)
        case schema.ServiceCidr():
            require(new.spec.cidrs, "at least one range is required", "spec", "cidrs")
            _validate_ranges(new.spec.cidrs, "spec", "cidrs")
        case schema.Pod():
            _validate_pod(new)
        case schema.Workload():
            _validate_workload(new)


def _validate_slice(new: schema.EndpointSlice) -> None:
    require(new.address_type, "is required: IPv4, IPv6 or FQDN", "addressType")
    checks.one_of(new.address_type, (*Family, "FQDN"), "addressType")
    _validate_endpoint_ports(new.ports, "ports")
    for index, endpoint in enumerate(new.endpoints):
        field = "endpoints", index, "addresses"
        require(endpoint.addresses, "at least one address is required", *field)
        for position, text in enumerate(endpoint.addresses if new.address_type != "FQDN" else ()):
            family = family_of(checks.routable_address(text, *field, position))
            reason = f"{text} is not of the slice's addressType, {new.address_type}"
            require(family == new.address_type, reason, *field, position)
        if endpoint.node_name is not None:
            checks.dns_name(endpoint.node_name, "endpoints", index, "nodeName")


def _validate_endpoint_ports(ports: list[schema.EndpointPort], *field: str | int) -> None:
    checks.distinct((port.name for port in ports), "name", *field)
    for index, port in enumerate(ports):
        checks.one_of(port.protocol, checks.PROTOCOLS, *field, index, "protocol")
        if port.name:
            checks.dns_label(port.name, *field, index, "name")
        # The API server takes any number in a slice, and proxies pass over those that are no port.
        require(abs(port.port or 0) < 1 << 31, "is out of range", *field, index, "port")


def _admit_endpoints(new: schema.Endpoints) -> None:
    for index, subset in enumerate(new.subsets):
        defaults.default_endpoint_ports(subset.ports)
        if new.was_applied:
            continue
        _validate_endpoint_ports(subset.ports, "subsets", index, "ports")
        for position, port in enumerate(subset.ports):
            if port.port is not None:
                checks.port_number(port.port, "subsets", index, "ports", position, "port")
        lists = {"addresses": subset.addresses, "notReadyAddresses": subset.not_ready_addresses}
        for name, addresses in lists.items():
            for position, each in enumerate(addresses):
                checks.routable_address(each.ip, "subsets", index, name, position, "ip")
                if each.node_name is not None:
                    checks.dns_name(each.node_name, "subsets", index, name, position, "nodeName")


def _validate_ranges(texts: list[str], *field: str) -> None:
    families = [checks.cidr(text, *field, index).family for index, text in enumerate(texts)]
    checks.distinct(families, "family", *field)


def _validate_node(node: schema.Node) -> None:
    if node.spec.pod_cidr:
        checks.cidr(node.spec.pod_cidr, "spec", "podCIDR")
    _validate_ranges(node.spec.pod_cidrs, "spec", "podCIDRs")
    for index, entry in enumerate(() if node.was_applied else node.status.addresses):
        kinds = ("InternalIP", "ExternalIP", "Hostname", "InternalDNS", "ExternalDNS")
        checks.one_of(entry.type, kinds, "status", "addresses", index, "type")
        if entry.type.endswith("IP"):
            checks.address(entry.address, "status", "addresses", index, "address")


def _validate_pod(pod: schema.Pod) -> None:
    _validate_pod_spec(pod.spec, "spec")
    status = pod.status
    checks.one_of(status.phase, _PHASES, "status", "phase")
    for name, first, listed in (
        ("podIP", status.pod_ip, status.pod_ips),
        ("hostIP", status.host_ip, status.host_ips),
    ):
        if first:
            checks.address(first, "status", name)
        families = [
            family_of(checks.address(each.ip, "status", f"{name}s", index, "ip"))
            for index, each in enumerate(listed)
        ]
        checks.distinct(families, "family", "status", f"{name}s")


def _validate_pod_spec(spec: schema.PodSpec, *field: str) -> None:
    if spec.node_name:
        checks.dns_name(spec.node_name, *field, "nodeName")
    lists = {"containers": spec.containers, "initContainers": spec.init_containers}
    for name, containers in lists.items():
        for index, container in enumerate(containers):
            for position, port in enumerate(container.ports):
                place: FieldPath = *field, name, index, "ports", position
                require(port.container_port, "is required", *place, "containerPort")
                checks.port_number(port.container_port, *place, "containerPort")
                checks.one_of(port.protocol, checks.PROTOCOLS, *place, "protocol")
                if port.host_port:
                    checks.port_number(port.host_port, *place, "hostPort")
                if port.name:
                    checks.port_name(port.name, *place, "name")


def _validate_workload(workload: schema.Workload) -> None:
    spec = workload.spec
    require((spec.replicas or 0) >= 0, "can't be negative", "spec", "replicas")
    require(spec.parallelism >= 0, "can't be negative", "spec", "parallelism")
    require(0 <= spec.ordinals.start < 1 << 31, "is out of range", "spec", "ordinals", "start")
    if spec.template is None:
        reason = "is required; if this is a Kustomize patch, build it first (kubectl kustomize)"
        raise FieldError(reason, "spec", "template")
    _validate_pod_spec(spec.template.spec, "spec", "template", "spec")
