"""Where the proxy modes differ in what a client can see."""

from msgspec import Struct

from simulator.verify.oracle.annotations import EVERY_ANNOTATION


class Traits(Struct, frozen=True, kw_only=True):
    node_ports_default_to_primary: bool = False
    serves_loopback_node_ports: bool = False
    rejects_unused_cluster_ip_ports: bool = True
    drops_unallocated_cluster_ips: bool = False
    # Whether Service addresses are the node's own. Then it rejects their unused ports, and its
    # sockets send from them.
    binds_service_addresses: bool = False
    # Whether the Local policy can let pods and the node use every endpoint.
    chooses_pool_by_source: bool = True
    shares_affinity_between_frontends: bool = True
    # Whether `--ipvs-scheduler` decides the endpoints' shares.
    has_scheduler: bool = False
    # How long affinity may outlast its timeout. IPVS keeps it while it tracks a connection.
    affinity_slack_seconds: float = 1
    # Whether `windows.py` decides, and affinity never runs out.
    is_windows: bool = False
    # The fields of `Asks` that it honours.
    annotations: frozenset[str] = frozenset(["local_fallback"])


TRAITS = {
    "nftables": Traits(
        node_ports_default_to_primary=True,
        drops_unallocated_cluster_ips=True,
        annotations=EVERY_ANNOTATION,
    ),
    "iptables": Traits(
        serves_loopback_node_ports=True,
        rejects_unused_cluster_ip_ports=False,
    ),
    "ipvs": Traits(
        binds_service_addresses=True,
        chooses_pool_by_source=False,
        shares_affinity_between_frontends=False,
        has_scheduler=True,
        affinity_slack_seconds=3600,
    ),
    "kernelspace": Traits(
        shares_affinity_between_frontends=False, is_windows=True, annotations=frozenset()
    ),
}
