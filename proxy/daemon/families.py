"""Finds the node's primary IP family, and checks the configuration against it."""

import logging
from collections.abc import Collection

from proxy.cluster.node_facts import NodeFacts
from proxy.daemon.supervisor import FatalError
from proxy.net import Cidr, Family, family_of
from proxy.settings import DetectLocal, Settings

log = logging.getLogger(__name__)


def primary_family(node: NodeFacts) -> Family:
    return family_of(node.ips[0]) if node.ips else Family.IPV4


def check_families(settings: Settings, node: NodeFacts, served: Collection[Family]) -> None:
    """Warn of ranges that all miss the primary family; fail if pods could then not be told."""
    primary = primary_family(node)

    def check(name: str, cidrs: Collection[Cidr], is_fatal: bool = False) -> None:
        if not cidrs or any(cidr.family is primary for cidr in cidrs):
            return
        fault = f"the node is primarily {primary}, but {name} has no {primary} range"
        if is_fatal:
            raise FatalError(fault)
        log.warning("The configuration may be incomplete or incorrect", extra={"err": fault})

    check("clusterCIDR", settings.cluster_cidrs, is_fatal=len(served) == 1)
    if not settings.node_ports_on_primary:
        check("nodePortAddresses", settings.node_port_cidrs)
    check("ipvs.excludeCIDRs", settings.ipvs.exclude_cidrs)
    if settings.detect_local is DetectLocal.NODE_CIDR:
        check("the Node's spec.podCIDRs", node.pod_cidrs, is_fatal=True)
