"""The few fields of each API object that a service proxy reads.

They decode straight from the API server's JSON, and everything else in a reply is skipped.
Values stay as they were written: judging them is the plan's job. None of these objects can be
part of a cycle, so they are kept out of the garbage collector's sight.
"""

from typing import TypeAlias

from msgspec import Struct, field

# "namespace/name", or the bare name of a cluster-wide object.
Key: TypeAlias = str

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
HEADLESS_LABEL = "service.kubernetes.io/headless"
PROXY_NAME_LABEL = "service.kubernetes.io/service-proxy-name"
ZONE_LABEL = "topology.kubernetes.io/zone"
OS_LABEL = "kubernetes.io/os"
TRIGGER_TIME_ANNOTATION = "endpoints.kubernetes.io/last-change-trigger-time"


class _Slim(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Labels(_Slim, frozen=True):
    service_name: str | None = field(default=None, name=SERVICE_NAME_LABEL)
    headless: str | None = field(default=None, name=HEADLESS_LABEL)
    proxy_name: str | None = field(default=None, name=PROXY_NAME_LABEL)
    zone: str | None = field(default=None, name=ZONE_LABEL)
    os: str | None = field(default=None, name=OS_LABEL)


class Annotations(_Slim, frozen=True):
    trigger_time: str | None = field(default=None, name=TRIGGER_TIME_ANNOTATION)
    split: str | None = field(default=None, name="kube-proxy-py/split")
    balance: str | None = field(default=None, name="kube-proxy-py/balance")
    port_ranges: str | None = field(default=None, name="kube-proxy-py/port-ranges")
    local_fallback: str | None = field(default=None, name="kube-proxy-py/local-fallback")
    close_connections: str | None = field(default=None, name="kube-proxy-py/close-connections")
    # These two are for Windows nodes.
    preserve_destination: str | None = field(default=None, name="preserve-destination")
    win_proxy_optimization: str | None = None


class Metadata(_Slim, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Labels = Labels()
    annotations: Annotations = Annotations()


class ApiObject(_Slim, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def key(self) -> Key:
        metadata = self.metadata
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


class ServicePort(_Slim, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int = 0
    node_port: int = 0


class ClientIpConfig(_Slim, frozen=True):
    timeout_seconds: int | None = None


class SessionAffinityConfig(_Slim, frozen=True):
    client_ip: ClientIpConfig = field(default=ClientIpConfig(), name="clientIP")


class ServiceSpec(_Slim, frozen=True):
    type: str = "ClusterIP"
    cluster_ip: str = field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = field(default=(), name="clusterIPs")
    ports: tuple[ServicePort, ...] = ()
    external_ips: tuple[str, ...] = field(default=(), name="externalIPs")
    load_balancer_source_ranges: tuple[str, ...] = ()
    internal_traffic_policy: str | None = None
    external_traffic_policy: str | None = None
    health_check_node_port: int = 0
    session_affinity: str | None = None
    session_affinity_config: SessionAffinityConfig = SessionAffinityConfig()


class Ingress(_Slim, frozen=True):
    ip: str = ""
    ip_mode: str | None = None


class LoadBalancerStatus(_Slim, frozen=True):
    ingress: tuple[Ingress, ...] = ()


class ServiceStatus(_Slim, frozen=True):
    load_balancer: LoadBalancerStatus = LoadBalancerStatus()


class Service(ApiObject, frozen=True):
    spec: ServiceSpec = ServiceSpec()
    status: ServiceStatus = ServiceStatus()

    @property
    def is_excluded(self) -> bool:
        """Whether it is labelled for another proxy, whichever that is."""
        return self.metadata.labels.proxy_name is not None


class Conditions(_Slim, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Hint(_Slim, frozen=True):
    name: str = ""


class Hints(_Slim, frozen=True):
    for_zones: tuple[Hint, ...] = ()
    for_nodes: tuple[Hint, ...] = ()


class Reference(_Slim, frozen=True):
    name: str | None = None


class SliceEndpoint(_Slim, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: Conditions = Conditions()
    node_name: str | None = None
    hints: Hints | None = None
    target_ref: Reference | None = None


class SlicePort(_Slim, frozen=True):
    name: str | None = None
    protocol: str | None = None
    port: int | None = None


class EndpointSlice(ApiObject, frozen=True):
    address_type: str = ""
    # The API server writes an empty list of either as null.
    endpoints: tuple[SliceEndpoint, ...] | None = None
    ports: tuple[SlicePort, ...] | None = None

    @property
    def is_excluded(self) -> bool:
        """Whether it is labelled as a headless Service's, whatever the label's value."""
        return self.metadata.labels.headless is not None

    @property
    def service_key(self) -> Key | None:
        name = self.metadata.labels.service_name
        return f"{self.metadata.namespace}/{name}" if name else None


class ServiceCidrSpec(_Slim, frozen=True):
    cidrs: tuple[str, ...] = ()


class ServiceCidr(ApiObject, frozen=True):
    spec: ServiceCidrSpec = ServiceCidrSpec()


class Taint(_Slim, frozen=True):
    key: str = ""


class NodeSpec(_Slim, frozen=True):
    pod_cidrs: tuple[str, ...] = field(default=(), name="podCIDRs")
    taints: tuple[Taint, ...] = ()


class NodeAddress(_Slim, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(_Slim, frozen=True):
    addresses: tuple[NodeAddress, ...] = ()


class Node(ApiObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Changes(Struct):
    """The latest version of each object that changed, by key. None means that it was deleted."""

    services: dict[Key, Service | None] = {}
    slices: dict[Key, EndpointSlice | None] = {}
    service_cidrs: dict[Key, ServiceCidr | None] = {}
