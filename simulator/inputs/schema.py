"""The fields of each kind that bear on where packets go.

Reading an object into these types checks it and drops everything else, which is also what keeps
secrets out of snapshots. Service, EndpointSlice and Endpoints list all their fields, so that a
misspelt one can be told. None stands for a field that was left out.
"""

from typing import Any, TypeAlias

from msgspec import Struct, field

from proxy.cluster.objects import SERVICE_NAME_LABEL, Key
from proxy.net import Address
from simulator.model.addresses import addresses_in

Labels: TypeAlias = dict[str, str]


class Part(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    pass


class Reference(Part):
    kind: str = ""
    namespace: str = ""
    name: str = ""


class Metadata(Part):
    name: str = ""
    namespace: str = ""
    generate_name: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Labels = {}
    annotations: dict[str, Any] = {}
    owner_references: list[Reference] = []


class Object(Part):
    api_version: str = ""
    kind: str = ""
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def key(self) -> Key:
        metadata = self.metadata
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name

    @property
    def was_applied(self) -> bool:
        """Whether it came out of an API server, which has then judged it already."""
        return bool(self.metadata.uid or self.metadata.resource_version)


class ServicePort(Part):
    name: str = ""
    protocol: str = ""
    app_protocol: str | None = None
    port: int = 0
    target_port: int | str = 0
    node_port: int = 0


class ClientIpConfig(Part):
    timeout_seconds: int | None = None


class SessionAffinityConfig(Part):
    client_ip: ClientIpConfig = field(default_factory=ClientIpConfig, name="clientIP")


class ServiceSpec(Part):
    type: str = ""
    selector: Labels = {}
    ports: list[ServicePort] = []
    cluster_ip: str = field(default="", name="clusterIP")
    cluster_ips: list[str] = field(default=[], name="clusterIPs")
    ip_families: list[str] = []
    ip_family_policy: str = ""
    external_ips: list[str] = field(default=[], name="externalIPs")
    external_name: str = ""
    load_balancer_ip: str = field(default="", name="loadBalancerIP")
    load_balancer_class: str | None = None
    load_balancer_source_ranges: list[str] = []
    allocate_load_balancer_node_ports: bool | None = None
    internal_traffic_policy: str = ""
    external_traffic_policy: str = ""
    health_check_node_port: int = 0
    session_affinity: str = ""
    session_affinity_config: SessionAffinityConfig | None = None
    publish_not_ready_addresses: bool = False
    traffic_distribution: str | None = None

    @property
    def is_headless(self) -> bool:
        return self.cluster_ip == "None"

    @property
    def names_two_families(self) -> bool:
        return max(len(self.ip_families), len(self.cluster_ips)) > 1

    @property
    def is_reachable_from_outside(self) -> bool:
        return bool(self.external_ips) if self.type == "ClusterIP" else self.type != "ExternalName"

    @property
    def needs_health_check(self) -> bool:
        return self.type == "LoadBalancer" and self.external_traffic_policy == "Local"


class Ingress(Part):
    ip: str = ""
    ip_mode: str = ""
    hostname: str = ""
    ports: list[dict[str, Any]] = []


class LoadBalancerStatus(Part):
    ingress: list[Ingress] | None = None


class ServiceStatus(Part):
    load_balancer: LoadBalancerStatus = field(default_factory=LoadBalancerStatus)


class Service(Object):
    spec: ServiceSpec = field(default_factory=ServiceSpec)
    status: ServiceStatus | None = None

    @property
    def ingress(self) -> list[Ingress]:
        return (self.status and self.status.load_balancer.ingress) or []

    @property
    def outside_addresses(self) -> list[Address]:
        balanced = (each.ip for each in self.ingress)
        texts = (*self.spec.external_ips, self.spec.load_balancer_ip, *balanced)
        return addresses_in(filter(None, texts))

    @property
    def addresses(self) -> list[Address]:
        return addresses_in(self.spec.cluster_ips) + self.outside_addresses


class Conditions(Part):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Hint(Part):
    name: str = ""


class Hints(Part):
    for_zones: list[Hint] = []
    for_nodes: list[Hint] = []


class Endpoint(Part):
    addresses: list[str] = []
    conditions: Conditions | None = None
    hostname: str | None = None
    node_name: str | None = None
    zone: str | None = None
    hints: Hints | None = None
    target_ref: Reference | None = None


class EndpointPort(Part):
    name: str | None = None
    protocol: str = ""
    app_protocol: str | None = None
    port: int | None = None


class EndpointSlice(Object):
    address_type: str = ""
    endpoints: list[Endpoint] = []
    ports: list[EndpointPort] = []

    @property
    def service_key(self) -> Key:
        return f"{self.metadata.namespace}/{self.metadata.labels.get(SERVICE_NAME_LABEL, '')}"


class LegacyAddress(Part):
    ip: str = ""
    hostname: str | None = None
    node_name: str | None = None
    target_ref: Reference | None = None


class Subset(Part):
    addresses: list[LegacyAddress] = []
    not_ready_addresses: list[LegacyAddress] = []
    ports: list[EndpointPort] = []


class Endpoints(Object):
    subsets: list[Subset] = []


class ServiceCidrSpec(Part):
    cidrs: list[str] = []


class ServiceCidr(Object):
    spec: ServiceCidrSpec = field(default_factory=ServiceCidrSpec)


class Taint(Part):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Part):
    pod_cidr: str = field(default="", name="podCIDR")
    pod_cidrs: list[str] = field(default=[], name="podCIDRs")
    taints: list[Taint] = []
    unschedulable: bool = False


class NodeAddress(Part):
    type: str = ""
    address: str = ""


class NodeStatus(Part):
    addresses: list[NodeAddress] = []


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ContainerPort(Part):
    name: str = ""
    protocol: str = ""
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")


class Container(Part):
    name: str = ""
    restart_policy: str = ""
    ports: list[ContainerPort] = []


class Toleration(Taint):
    operator: str = ""


class DnsOption(Part):
    name: str = ""
    value: str = ""


class DnsConfig(Part):
    nameservers: list[str] = []
    searches: list[str] = []
    options: list[DnsOption] = []


class HostAlias(Part):
    ip: str = ""
    hostnames: list[str] = []


class PodSpec(Part):
    node_name: str = ""
    node_selector: Labels = {}
    tolerations: list[Toleration] = []
    host_network: bool = False
    containers: list[Container] = []
    init_containers: list[Container] = []
    hostname: str = ""
    subdomain: str = ""
    dns_policy: str = ""
    dns_config: DnsConfig | None = None
    host_aliases: list[HostAlias] = []

    @property
    def lasting_containers(self) -> list[tuple[tuple[str, int], Container]]:
        """The containers and then the sidecars, each with its field."""
        return [(("containers", index), each) for index, each in enumerate(self.containers)] + [
            (("initContainers", index), each)
            for index, each in enumerate(self.init_containers)
            if each.restart_policy == "Always"
        ]

    @property
    def named_ports(self) -> dict[tuple[str, str], int]:
        """The number that each name and protocol stands for. The first container's counts."""
        ports = [port for _, each in self.lasting_containers for port in each.ports if port.name]
        return {(port.name, port.protocol or "TCP"): port.container_port for port in ports[::-1]}


class Condition(Part):
    type: str = ""
    status: str | bool = ""

    @property
    def holds(self) -> bool:
        # Written by hand, "True" easily loses its quotes.
        return self.status in ("True", True)


class Ip(Part):
    ip: str = ""


class PodStatus(Part):
    phase: str = ""
    conditions: list[Condition] = []
    pod_ip: str = field(default="", name="podIP")
    pod_ips: list[Ip] = field(default=[], name="podIPs")
    host_ip: str = field(default="", name="hostIP")
    host_ips: list[Ip] = field(default=[], name="hostIPs")

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def pod_addresses(self) -> list[str]:
        return [each.ip for each in self.pod_ips] or ([self.pod_ip] if self.pod_ip else [])

    @property
    def host_addresses(self) -> list[str]:
        return [each.ip for each in self.host_ips] or ([self.host_ip] if self.host_ip else [])


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Ordinals(Part):
    start: int = 0


class WorkloadSpec(Part):
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    ordinals: Ordinals = field(default_factory=Ordinals)
    service_name: str = ""
    template: Pod | None = None


class WorkloadStatus(Part):
    conditions: list[Condition] = []


class Workload(Object):
    """Any kind that runs pods from a template."""

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    def is_like(self, *kinds: str) -> bool:
        """Whether it is of one of `kinds`, or of a custom kind that has borrowed its name."""
        return self.kind.partition(".")[0] in kinds


class CronJobSpec(Part):
    suspend: bool = False
    job_template: Workload = field(default_factory=Workload)


class CronJob(Object):
    spec: CronJobSpec = field(default_factory=CronJobSpec)

    def as_workload(self) -> Workload:
        spec = self.spec.job_template.spec
        spec.suspend |= self.spec.suspend
        return Workload(kind=self.kind, metadata=self.metadata, spec=spec)
