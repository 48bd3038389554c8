"""Refuses the Services that the API server would refuse. Defaults are applied first."""

from proxy.net import Family, family_of
from simulator.inputs import checks, schema
from simulator.inputs.checks import require
from simulator.inputs.kinds import SOURCE_RANGES_ANNOTATION

_POLICIES = ("Cluster", "Local")
_CHOICES = {
    "type": ("ClusterIP", "NodePort", "LoadBalancer", "ExternalName"),
    "sessionAffinity": ("None", "ClientIP"),
    "internalTrafficPolicy": _POLICIES,
    "externalTrafficPolicy": _POLICIES,
    "ipFamilyPolicy": ("SingleStack", "PreferDualStack", "RequireDualStack"),
    "trafficDistribution": ("PreferClose", "PreferSameZone", "PreferSameNode"),
}
_ATTRIBUTES = dict(
    zip(
        schema.ServiceSpec.__struct_encode_fields__,
        schema.ServiceSpec.__struct_fields__,
        strict=True,
    )
)
_MAX_AFFINITY_SECONDS = 86400


def validate_service(service: schema.Service) -> None:
    spec = service.spec
    checks.dns_label(service.metadata.name, "metadata", "name")
    for name, choices in _CHOICES.items():
        checks.one_of(getattr(spec, _ATTRIBUTES[name]), choices, "spec", name)
    _validate_ports(spec)
    _validate_fields_of_other_types(service)
    _validate_cluster_ips(spec)
    _validate_outside_addresses(service)
    if spec.session_affinity_config:
        seconds = spec.session_affinity_config.client_ip.timeout_seconds or 0
        field = "spec", "sessionAffinityConfig", "clientIP", "timeoutSeconds"
        reason = f"must be from 1 to {_MAX_AFFINITY_SECONDS}"
        require(0 < seconds <= _MAX_AFFINITY_SECONDS, reason, *field)


def _validate_ports(spec: schema.ServiceSpec) -> None:
    ports = spec.ports
    is_portless = spec.is_headless or spec.type == "ExternalName"
    require(ports or is_portless, "at least one port is required", "spec", "ports")
    for index, port in enumerate(ports):
        _validate_port(port, spec, "spec", "ports", index)
    if len(ports) > 1:
        checks.distinct((port.name for port in ports), "name", "spec", "ports")
        listeners = ((port.protocol, port.port) for port in ports)
        checks.distinct(listeners, "protocol and port", "spec", "ports")
        node_ports = ((port.protocol, port.node_port) if port.node_port else None for port in ports)
        checks.distinct(node_ports, "protocol and nodePort", "spec", "ports")


def _validate_port(port: schema.ServicePort, spec: schema.ServiceSpec, *field: str | int) -> None:
    if port.name:
        checks.dns_label(port.name, *field, "name")
    else:
        require(len(spec.ports) == 1, "is required when there are several ports", *field, "name")
    checks.one_of(port.protocol, checks.PROTOCOLS, *field, "protocol")
    require(port.port, "is required, from 1 to 65535", *field, "port")
    checks.port_number(port.port, *field, "port")
    if isinstance(port.target_port, str):
        checks.port_name(port.target_port, *field, "targetPort")
    else:
        checks.port_number(port.target_port, *field, "targetPort")
    if port.node_port:
        reason = "needs type NodePort or LoadBalancer"
        require(spec.type != "ClusterIP", reason, *field, "nodePort")
        checks.port_number(port.node_port, *field, "nodePort")


def _validate_fields_of_other_types(service: schema.Service) -> None:
    spec = service.spec

    def forbid(reason: str, *names: str) -> None:
        for name in names:
            value = getattr(spec, _ATTRIBUTES[name])
            require(not value and value is not False, reason, "spec", name)

    if spec.type != "LoadBalancer":
        reason = "needs type LoadBalancer"
        forbid(reason, "loadBalancerSourceRanges", "loadBalancerClass")
        forbid(reason, "allocateLoadBalancerNodePorts")
        require(not service.ingress, reason, "status", "loadBalancer", "ingress")
        is_annotated = SOURCE_RANGES_ANNOTATION in service.metadata.annotations
        require(not is_annotated, reason, "metadata", "annotations", SOURCE_RANGES_ANNOTATION)
    if not spec.is_reachable_from_outside:
        forbid("needs type NodePort or LoadBalancer, or externalIPs", "externalTrafficPolicy")
    if not spec.needs_health_check:
        forbid("needs type LoadBalancer and externalTrafficPolicy Local", "healthCheckNodePort")
    elif spec.health_check_node_port:
        checks.port_number(spec.health_check_node_port, "spec", "healthCheckNodePort")
    if spec.type == "ExternalName":
        forbid("can't be set with type ExternalName", "clusterIP", "ipFamilies", "ipFamilyPolicy")
        require(spec.external_name, "is required with type ExternalName", "spec", "externalName")
        checks.dns_name(spec.external_name.removesuffix("."), "spec", "externalName")


def _validate_cluster_ips(spec: schema.ServiceSpec) -> None:
    for index, family in enumerate(spec.ip_families):
        checks.one_of(family or "''", tuple(Family), "spec", "ipFamilies", index)
    checks.distinct(spec.ip_families, "family", "spec", "ipFamilies")
    if spec.names_two_families:
        reason = "must be PreferDualStack or RequireDualStack for two families"
        require(spec.ip_family_policy != "SingleStack", reason, "spec", "ipFamilyPolicy")
    if spec.is_headless:
        require(spec.type == "ClusterIP", f"can't be None for a {spec.type}", "spec", "clusterIP")
        require(spec.cluster_ips == ["None"], "must hold None alone", "spec", "clusterIPs")
    elif spec.cluster_ips:
        _validate_chosen_cluster_ips(spec)


def _validate_chosen_cluster_ips(spec: schema.ServiceSpec) -> None:
    checks.address(spec.cluster_ip, "spec", "clusterIP")
    reason = "must begin with spec.clusterIP"
    require(spec.cluster_ips[0] == spec.cluster_ip, reason, "spec", "clusterIPs")
    families = [
        family_of(checks.address(text, "spec", "clusterIPs", index))
        for index, text in enumerate(spec.cluster_ips)
    ]
    checks.distinct(families, "family", "spec", "clusterIPs")
    for index, (actual, wanted) in enumerate(zip(families, spec.ip_families, strict=False)):
        reason = f"is {wanted}, but the ClusterIP {spec.cluster_ips[index]} is not"
        require(actual == wanted, reason, "spec", "ipFamilies", index)


def _validate_outside_addresses(service: schema.Service) -> None:
    for index, text in enumerate(service.spec.external_ips):
        checks.routable_address(text, "spec", "externalIPs", index)
    for index, text in enumerate(service.spec.load_balancer_source_ranges):
        checks.cidr(text, "spec", "loadBalancerSourceRanges", index)
    for index, ingress in enumerate(service.ingress):
        field = "status", "loadBalancer", "ingress", index
        checks.one_of(ingress.ip_mode, ("VIP", "Proxy"), *field, "ipMode")
        if ingress.ip or ingress.ip_mode:
            checks.address(ingress.ip, *field, "ip")
