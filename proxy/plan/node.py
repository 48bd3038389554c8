"""Plans what belongs to no Service: what a pod is, and where NodePorts answer."""

from collections.abc import Iterable

from proxy.cluster.node_facts import NodeFacts
from proxy.net import Address, Cidr, Family, family_of, is_loopback, outermost
from proxy.plan.capabilities import Capabilities
from proxy.plan.model import NodePlan, PodInterface
from proxy.settings import DetectLocal, Settings

_IPV6_LINK_LOCAL = Cidr.parse("fe80::/10")
_IPV4_LOOPBACK = Cidr.parse("127.0.0.0/8")


def plan_node(
    family: Family,
    settings: Settings,
    capabilities: Capabilities,
    node: NodeFacts,
    service_cidrs: Iterable[Cidr],
) -> NodePlan:
    ranges = _node_port_ranges(family, settings, capabilities, node)
    loopback = (
        capabilities.loopback_node_ports
        and settings.localhost_node_ports
        and family is Family.IPV4
        and (not ranges or any(_covers_loopback(cidr) for cidr in ranges))
    )
    is_wildcard = not ranges and capabilities.wildcard_node_ports
    return NodePlan(
        family=family,
        masquerade_mark=1 << settings.masquerade_bit,
        pods=_pod_detector(family, settings, node),
        node_port_addresses=None if is_wildcard else _addresses_in(ranges, family, node, loopback),
        loopback_node_ports=loopback,
        service_cidrs=outermost(cidr for cidr in service_cidrs if cidr.family is family),
        node_ip=node.ip(family) if capabilities.balances_only else None,
        counts_connections=settings.service_metrics,
    )


def _pod_detector(
    family: Family, settings: Settings, node: NodeFacts
) -> Cidr | PodInterface | None:
    mode = settings.detect_local
    if mode in (DetectLocal.BRIDGE_INTERFACE, DetectLocal.INTERFACE_NAME_PREFIX):
        return PodInterface(settings.pod_interface, mode is DetectLocal.INTERFACE_NAME_PREFIX)
    cidrs = node.pod_cidrs if mode is DetectLocal.NODE_CIDR else settings.cluster_cidrs
    return next((cidr for cidr in cidrs if cidr.family is family), None)


def _node_port_ranges(
    family: Family, settings: Settings, capabilities: Capabilities, node: NodeFacts
) -> list[Cidr]:
    """The ranges that narrow this family's NodePorts. With none, every address serves."""
    if capabilities.balances_only:
        return []
    cidrs = list(settings.node_port_cidrs)
    by_default = not cidrs and capabilities.node_ports_on_primary_by_default
    if settings.node_ports_on_primary or by_default:
        cidrs += [Cidr.host(ip) for ip in node.ips if not is_loopback(ip)]
    cidrs = [cidr for cidr in cidrs if cidr.family is family]
    return [] if any(cidr.length == 0 for cidr in cidrs) else cidrs


def _covers_loopback(cidr: Cidr) -> bool:
    return cidr.first in _IPV4_LOOPBACK or _IPV4_LOOPBACK.first in cidr


def _addresses_in(
    ranges: list[Cidr], family: Family, node: NodeFacts, loopback: bool
) -> tuple[Address, ...]:
    def serves(address: Address) -> bool:
        if family_of(address) is not family or (is_loopback(address) and not loopback):
            return False
        if ranges:
            return any(address in cidr for cidr in ranges)
        return address not in _IPV6_LINK_LOCAL

    return tuple(sorted(filter(serves, set(node.host_addresses))))
