"""The options that shape a node's rules, already validated. The daemon and simulator share them."""

from enum import StrEnum

from msgspec import Struct

from proxy.net import Address, Cidr

WINDOWS_MODE = "kernelspace"
UNTRIED_ON_WINDOWS = (
    "kernelspace mode follows upstream's source and Microsoft's documents, and has never run on"
    " Windows"
)


class DetectLocal(StrEnum):
    CLUSTER_CIDR = "ClusterCIDR"
    NODE_CIDR = "NodeCIDR"
    BRIDGE_INTERFACE = "BridgeInterface"
    INTERFACE_NAME_PREFIX = "InterfaceNamePrefix"


class IpvsSettings(Struct, frozen=True, kw_only=True):
    scheduler: str = "rr"
    strict_arp: bool = False
    exclude_cidrs: tuple[Cidr, ...] = ()
    # In seconds; 0 keeps the kernel's value.
    tcp_timeout: int = 0
    tcp_fin_timeout: int = 0
    udp_timeout: int = 0


class WinkernelSettings(Struct, frozen=True, kw_only=True):
    # The daemon insists on a name. This one is a simulated node's.
    network_name: str = "cbr0"
    source_vip: Address | None = None
    enable_dsr: bool = False
    forward_health_checks: bool = False
    root_endpoint_name: str = "cbr0"
    # Where a load balancer probes a Service without a healthCheckNodePort; 0 for nowhere.
    healthz_port: int = 10256


class Settings(Struct, frozen=True, kw_only=True):
    mode: str = "nftables"
    cluster_cidrs: tuple[Cidr, ...] = ()
    detect_local: DetectLocal = DetectLocal.CLUSTER_CIDR
    # The bridge's name or the interfaces' prefix, as `detect_local` asks.
    pod_interface: str = ""
    masquerade_all: bool = False
    masquerade_bit: int = 14
    # `--nodeport-addresses` holds ranges, the word "primary", or both. Neither: the mode's default.
    node_port_cidrs: tuple[Cidr, ...] = ()
    node_ports_on_primary: bool = False
    localhost_node_ports: bool = True
    # nftables mode with the feature gate KubeProxyNFTablesLocalhostNodePorts.
    localhost_relay: bool = False
    # The feature gate PreferSameTrafficDistribution.
    node_hints: bool = True
    # False if KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK is set.
    check_kernel_version: bool = True
    # Whether the rules count each Service port's connections. Only in nftables mode.
    service_metrics: bool = False
    ipvs: IpvsSettings = IpvsSettings()
    winkernel: WinkernelSettings = WinkernelSettings()
