"""KubeProxyConfiguration v1alpha1, with the defaults that a file gets."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct, field, structs

from proxy.config.values import Duration, Quantity

API_VERSION = "kubeproxy.config.k8s.io/v1alpha1"
KIND = "KubeProxyConfiguration"
DEFAULT_MODE = "iptables"
HEALTHZ_PORT = 10256
METRICS_PORT = 10249
# The ranges that each word of `nodePortAddresses` stands for. The primary ones are the Node's.
NODE_PORT_KEYWORDS = {
    "primary": (),
    "localhost": ("127.0.0.0/8", "::1/128"),
    "all": ("0.0.0.0/0", "::/0"),
}

# What a file or the flags set, by dotted path as a file spells it: {"ipvs.strictARP": True}.
Given: TypeAlias = dict[str, Any]

_UNSET = Duration(0)


class Section(Struct, frozen=True, rename="camel"):
    pass


class ClientConnection(Section, frozen=True):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = "application/vnd.kubernetes.protobuf"
    qps: float = 5
    burst: int = 10


class Conntrack(Section, frozen=True):
    max_per_core: int = 32768
    min: int = 131072
    tcp_established_timeout: Duration = Duration(86400)
    tcp_close_wait_timeout: Duration = Duration(3600)
    tcp_be_liberal: bool = False
    udp_timeout: Duration = _UNSET
    udp_stream_timeout: Duration = _UNSET


class DetectLocal(Section, frozen=True):
    bridge_interface: str = ""
    interface_name_prefix: str = ""


class Nftables(Section, frozen=True):
    masquerade_bit: int = 14
    masquerade_all: bool = False
    sync_period: Duration = Duration(30)
    min_sync_period: Duration = Duration(1)


class Iptables(Nftables, frozen=True):
    localhost_node_ports: bool = True


class Ipvs(Section, frozen=True):
    sync_period: Duration = Duration(30)
    min_sync_period: Duration = _UNSET
    scheduler: str = ""
    exclude_cidrs: tuple[str, ...] = field(default=(), name="excludeCIDRs")
    strict_arp: bool = field(default=False, name="strictARP")
    tcp_timeout: Duration = _UNSET
    tcp_fin_timeout: Duration = _UNSET
    udp_timeout: Duration = _UNSET


class Winkernel(Section, frozen=True):
    network_name: str = ""
    source_vip: str = ""
    enable_dsr: bool = field(default=False, name="enableDSR")
    root_hns_endpoint_name: str = ""
    forward_health_check_vip: bool = False


class LogRouting(Section, frozen=True):
    split_stream: bool = False
    info_buffer_size: Quantity = Quantity("0")


class LogOptions(Section, frozen=True):
    text: LogRouting = LogRouting()
    json: LogRouting = LogRouting()


class ModuleVerbosity(Section, frozen=True):
    file_pattern: str = ""
    verbosity: int = 0


class Logging(Section, frozen=True):
    format: str = "text"
    flush_frequency: Duration = Duration(5)
    verbosity: int = 0
    vmodule: tuple[ModuleVerbosity, ...] = ()
    options: LogOptions = LogOptions()


class KubeProxyConfiguration(Section, frozen=True):
    api_version: str = API_VERSION
    kind: str = KIND
    feature_gates: dict[str, bool] = {}
    client_connection: ClientConnection = ClientConnection()
    logging: Logging = Logging()
    hostname_override: str = ""
    bind_address: str = "0.0.0.0"
    healthz_bind_address: str = f"0.0.0.0:{HEALTHZ_PORT}"
    metrics_bind_address: str = f"127.0.0.1:{METRICS_PORT}"
    bind_address_hard_fail: bool = False
    enable_profiling: bool = False
    show_hidden_metrics_for_version: str = ""
    mode: str = DEFAULT_MODE
    iptables: Iptables = Iptables()
    ipvs: Ipvs = Ipvs()
    nftables: Nftables = Nftables()
    winkernel: Winkernel = Winkernel()
    detect_local_mode: str = "ClusterCIDR"
    detect_local: DetectLocal = DetectLocal()
    cluster_cidr: str = field(default="", name="clusterCIDR")
    node_port_addresses: tuple[str, ...] = ()
    oom_score_adj: int = -999
    conntrack: Conntrack = Conntrack()
    config_sync_period: Duration = Duration(900)
    port_range: str = ""
    windows_run_as_service: bool = False

    @property
    def periods(self) -> Nftables | Ipvs:
        """The section that holds the active mode's sync periods."""
        return self.ipvs if self.mode == "ipvs" else self.masquerade

    @property
    def masquerade(self) -> Nftables:
        """The section that holds the active mode's masquerade settings."""
        return self.nftables if self.mode == "nftables" else self.iptables

    @property
    def cluster_cidrs(self) -> list[str]:
        return self.cluster_cidr.split(",") if self.cluster_cidr else []


_S = TypeVar("_S", bound=Section)


def fields_of(section: Section, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted path, type and value of every field that is not itself a section."""
    for info in structs.fields(section):
        value = getattr(section, info.name)
        if isinstance(value, Section):
            yield from fields_of(value, f"{prefix}{info.encode_name}.")
        else:
            yield prefix + info.encode_name, info.type, value


def updated(section: _S, given: Mapping[str, Any], prefix: str = "") -> _S:
    values = {}
    for name, key in zip(section.__struct_fields__, section.__struct_encode_fields__, strict=True):
        old = getattr(section, name)
        if isinstance(old, Section):
            values[name] = updated(old, given, f"{prefix}{key}.")
        else:
            values[name] = given.get(prefix + key, old)
    return type(section)(**values)
