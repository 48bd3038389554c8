"""The options that shape a node's rules, already validated. The daemon and simulator share them."""

from enum import StrEnum

from msgspec import Struct

from proxy.net import Cidr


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
    ipvs: IpvsSettings = IpvsSettings()
