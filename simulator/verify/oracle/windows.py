"""What a Windows node does with a frontend. It treats every source alike, and never refuses."""

from proxy.settings import Settings
from simulator.verify.oracle.catalog import Frontend, Kind
from simulator.verify.oracle.endpoints import Endpoint, cluster_pool, local_pool
from simulator.verify.oracle.sites import NodeSite, Sites


def is_preserved(frontend: Frontend) -> bool:
    notes = frontend.offer.service.metadata.annotations
    is_balanced = frontend.kind in (Kind.LOAD_BALANCER, Kind.NODE_PORT)
    return is_balanced and notes.preserve_destination == "true"


def candidates(frontend: Frontend, node: NodeSite, settings: Settings) -> list[Endpoint]:
    if frontend.is_local or is_preserved(frontend):
        return local_pool(frontend.offer.endpoints, node.name)
    return cluster_pool(frontend.offer.endpoints, node, settings.node_hints)


def pool_on_windows(
    frontend: Frontend, node: NodeSite, sites: Sites, settings: Settings
) -> list[Endpoint]:
    pool = candidates(frontend, node, settings)
    ports = sorted(endpoint.port for endpoint in pool)
    commonest = max(dict.fromkeys(ports), key=ports.count, default=0)
    return [each for each in pool if each.port == commonest and is_reachable(each, node, sites)]


def is_reachable(endpoint: Endpoint, node: NodeSite, sites: Sites) -> bool:
    """On the node itself, HNS reaches only what has a port on its switch."""
    if endpoint.node != node.name or endpoint.address == node.gateway:
        return True
    pod = sites.pod_by_address.get(endpoint.address)
    return pod is not None and pod.node == node.name


def masquerades_on_windows(frontend: Frontend, settings: Settings) -> bool:
    if frontend.kind is Kind.CLUSTER_IP:
        return not settings.winkernel.enable_dsr
    is_direct = frontend.kind is Kind.LOAD_BALANCER and is_preserved(frontend)
    return not (frontend.is_local or is_direct)
