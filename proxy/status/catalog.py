"""Every metric that the daemon keeps: upstream's names, types, labels and buckets, and our own."""

from typing import Literal

from msgspec import Struct

_DOUBLING = tuple(0.001 * 2**power for power in range(15))
_PROGRAMMING = (0, 0.25, 0.5, *range(1, 60), *range(60, 120, 5), *range(120, 301, 30))
_REQUEST = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
_FAMILY = ("ip_family",)
_LOCALHOST = "kubeproxy_nftables_localhost_nodeport_"
_RULES = "kubeproxy_sync_proxy_rules_"


class Metric(Struct, frozen=True, eq=False):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = _FAMILY
    # Empty for all.
    modes: tuple[str, ...] = ()
    buckets: tuple[float, ...] = _DOUBLING


# fmt: off
SYNC = Metric(_RULES + "duration_seconds", "histogram", "How long each sync took.")
FULL_SYNC = Metric("kubeproxy_sync_full_proxy_rules_duration_seconds", "histogram",
                   "How long each full sync took.", modes=("iptables", "nftables"))
PARTIAL_SYNC = Metric("kubeproxy_sync_partial_proxy_rules_duration_seconds", "histogram",
                      "How long each partial sync took.", modes=("iptables", "nftables"))
PROGRAMMING = Metric("kubeproxy_network_programming_duration_seconds", "histogram",
                     "From a change of a pod or Service to its rules.", buckets=_PROGRAMMING)
LAST_SYNC = Metric(_RULES + "last_timestamp_seconds", "gauge", "When a sync last succeeded.")
LAST_QUEUED = Metric(_RULES + "last_queued_timestamp_seconds", "gauge",
                     "When a sync was last asked for.")
SLICES_PENDING = Metric(_RULES + "endpoint_changes_pending", "gauge",
                        "EndpointSlice changes that await a sync.", ())
SLICE_CHANGES = Metric(_RULES + "endpoint_changes_total", "counter",
                       "EndpointSlice changes seen.", ())
SERVICES_PENDING = Metric(_RULES + "service_changes_pending", "gauge",
                          "Service changes that await a sync.", ())
SERVICE_CHANGES = Metric(_RULES + "service_changes_total", "counter", "Service changes seen.", ())
NO_LOCAL_ENDPOINTS = Metric(_RULES + "no_local_endpoints_total", "gauge",
                            "Service ports with a Local policy and endpoints only on other nodes.",
                            (*_FAMILY, "traffic_policy"))
REPAIRS = Metric(_RULES + "repairs_total", "counter",
                 "Times that another program's change to the rules was undone.")
REFUSED_SERVICES = Metric(_RULES + "refused_services", "gauge",
                          "Services that have no rules, because the kernel refuses them.",
                          modes=("iptables", "nftables", "kernelspace"))
FULL_AFFINITY = Metric(_RULES + "full_affinity_services", "gauge",
                       "Services that lately had no room to pin a client.", modes=("nftables",))
CONNECTIONS = Metric("kubeproxy_service_connections_total", "counter",
                     "Connections to each Service port, by what the rules did with them.",
                     ("namespace", "service", "port", "outcome"), ("nftables",))
UNLISTED_CONNECTIONS = Metric("kubeproxy_service_connections_unlisted_total", "counter",
                              "Connections that came past the limit on series.", (), ("nftables",))
HEALTHZ = Metric("kubeproxy_proxy_healthz_total", "counter", "Replies to /healthz.", ("code",))
LIVEZ = Metric("kubeproxy_proxy_livez_total", "counter", "Replies to /livez.", ("code",))
READYZ = Metric("kubeproxy_proxy_readyz_total", "counter", "Replies to /readyz.", ("code",))
API_CONTACT_AGE = Metric("kubeproxy_api_contact_age_seconds", "gauge",
                         "Time since a watch last heard from the API server.", ("kind",))
CONNTRACK_PASS = Metric("kubeproxy_conntrack_reconciler_sync_duration_seconds", "histogram",
                        "How long each search for stale UDP flows took.")
CONNTRACK_DELETED = Metric("kubeproxy_conntrack_reconciler_deleted_entries_total", "counter",
                           "Stale UDP flows deleted.")
CONNTRACK_BUSY = Metric("kubeproxy_conntrack_reconciler_busy", "gauge",
                        "1 while stale flows are being cleared.")
NFTABLES_FAILURES = Metric(_RULES + "nftables_sync_failures_total", "counter",
                           "Syncs that failed.", modes=("nftables",))
RESTORE_FAILURES = Metric(_RULES + "iptables_restore_failures_total", "counter",
                          "Syncs that failed.", modes=("iptables", "ipvs"))
PARTIAL_FAILURES = Metric(_RULES + "iptables_partial_restore_failures_total", "counter",
                          "Partial syncs that failed.", modes=("iptables",))
RELAY_LISTENERS = Metric(_LOCALHOST + "listeners", "gauge",
                         "NodePorts that are open on localhost.", modes=("nftables",))
RELAY_FAILURES = Metric(_LOCALHOST + "listener_creation_failures_total", "counter",
                        "Failures to open a NodePort on localhost.", modes=("nftables",))
LOST_LOG_LINES = Metric("kubeproxy_log_lines_lost_total", "counter",
                        "Log lines that standard error did not take.", ())
API_REQUESTS = Metric("rest_client_requests_total", "counter", "Requests to the API server.",
                      ("code", "host", "method"))
API_LATENCY = Metric("rest_client_request_duration_seconds", "histogram",
                     "How long the API server took to start answering.", ("host", "verb"),
                     buckets=_REQUEST)

# These take their values from `Backend.statistics`.
_BACKENDS_OWN = (
    Metric(_RULES + "nftables_cleanup_failures_total", "counter",
           "Always 0: a sync leaves nothing to clean up later.", modes=("nftables",)),
    Metric(_RULES + "iptables_total", "gauge", "The iptables rules that the proxy owns.",
           (*_FAMILY, "table"), ("iptables",)),
    Metric(_RULES + "iptables_last", "gauge", "The iptables rules that the last sync covered.",
           (*_FAMILY, "table"), ("iptables",)),
    Metric("kubeproxy_iptables_ct_state_invalid_dropped_packets_total", "counter",
           "Forwarded packets dropped because conntrack found them invalid.", (), ("iptables",)),
    Metric("kubeproxy_iptables_localhost_nodeports_accepted_packets_total", "counter",
           "Packets accepted for NodePorts on a loopback address.", (), ("iptables",)),
    *(Metric(f"{_RULES}winkernel_lb_{verb}_failures_total", "counter",
             f"Times that HNS failed to {verb} a load balancer.", (*_FAMILY, "lb_type", "error"),
             ("kernelspace",)) for verb in ("create", "update", "delete")),
)
# fmt: on

_ALL = (*(value for value in list(globals().values()) if isinstance(value, Metric)), *_BACKENDS_OWN)


def metrics_of(mode: str) -> dict[str, Metric]:
    return {metric.name: metric for metric in _ALL if not metric.modes or mode in metric.modes}
