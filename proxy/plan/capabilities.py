"""What a Service may ask for, and which of it a proxy mode can give."""

from enum import StrEnum

from msgspec import Struct


class Feature(StrEnum):
    """What a Service may ask for, and a mode may be unable to give."""

    AFFINITY = "session affinity"
    SOURCE_RANGES = "loadBalancerSourceRanges"
    SCTP = "SCTP"
    AFFINITY_TIMEOUT = "timeout for session affinity"
    MIXED_PORTS = "pools of endpoints with different ports"
    DIRECT_RETURN = "direct server return"
    HOST_ENDPOINTS = "way to an endpoint on its own host network"


class Extra(StrEnum):
    """What a Service may ask for by an annotation, and kube-proxy doesn't offer."""

    SPLIT = "kube-proxy-py/split"
    BALANCE = "kube-proxy-py/balance"
    PORT_RANGES = "kube-proxy-py/port-ranges"
    LOCAL_FALLBACK = "kube-proxy-py/local-fallback"
    CLOSE_CONNECTIONS = "kube-proxy-py/close-connections"

    @property
    def field(self) -> str:
        return f"metadata.annotations[{self}]"


class Capabilities(Struct, frozen=True, kw_only=True):
    """Where a proxy mode can't do, or by tradition doesn't do, what the others do."""

    # Whether one frontend can send different sources to different pools.
    pools_by_source: bool = True
    loopback_node_ports: bool = False
    node_ports_on_primary_by_default: bool = False
    # Whether a NodePort can match "any local address" without the addresses being listed.
    wildcard_node_ports: bool = True
    # If not, an endpoint on another node is a hairpin only where it has a reason to come here.
    hairpins_for_all: bool = True
    # Whether a frontend treats all sources alike, and lets a packet pass that it can't place.
    balances_only: bool = False
    # Whether affinity takes rules for each endpoint, all of which any change writes again.
    pins_by_rules: bool = False
    # A Service that asks for one of these is served without it, and reported.
    refuses: frozenset[Feature] = frozenset()
    # The annotations that it honours. Another counts as absent, and is reported.
    extras: frozenset[Extra] = frozenset()
