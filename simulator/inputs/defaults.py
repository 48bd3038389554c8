"""What the API server fills in when an object is created, short of allocating."""

from simulator.inputs import schema

_AFFINITY_SECONDS = 10800


def default_service(service: schema.Service) -> None:
    spec = service.spec
    spec.type = spec.type or "ClusterIP"
    spec.cluster_ip = spec.cluster_ip or next(iter(spec.cluster_ips), "")
    spec.cluster_ips = spec.cluster_ips or ([spec.cluster_ip] if spec.cluster_ip else [])
    for port in spec.ports:
        port.protocol = port.protocol or "TCP"
        port.target_port = port.target_port or port.port
    _default_affinity(spec)
    if spec.type != "ExternalName":
        spec.internal_traffic_policy = spec.internal_traffic_policy or "Cluster"
    if spec.is_reachable_from_outside:
        spec.external_traffic_policy = spec.external_traffic_policy or "Cluster"
    if spec.type == "LoadBalancer" and spec.allocate_load_balancer_node_ports is None:
        spec.allocate_load_balancer_node_ports = True
    for ingress in service.ingress:
        ingress.ip_mode = ingress.ip_mode or ("VIP" if ingress.ip else "")


def _default_affinity(spec: schema.ServiceSpec) -> None:
    spec.session_affinity = spec.session_affinity or "None"
    if spec.session_affinity != "ClientIP":
        spec.session_affinity_config = None
        return
    config = spec.session_affinity_config = (
        spec.session_affinity_config or schema.SessionAffinityConfig()
    )
    if config.client_ip.timeout_seconds is None:
        config.client_ip.timeout_seconds = _AFFINITY_SECONDS


def default_endpoint_ports(ports: list[schema.EndpointPort]) -> None:
    for port in ports:
        port.name = port.name or ""
        port.protocol = port.protocol or "TCP"


def default_node(node: schema.Node) -> None:
    spec = node.spec
    spec.pod_cidrs = spec.pod_cidrs or ([spec.pod_cidr] if spec.pod_cidr else [])
