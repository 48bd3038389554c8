"""Describes what is programmed for one Service, and why."""

from typing import Any

from proxy.cluster.objects import Key
from proxy.net import format_address, format_host_port
from proxy.plan.model import Endpoint, Frontend, NodePlan, PodInterface, PortPlan
from proxy.plan.problems import AFFINITY_FULL
from proxy.status.programmed import Programmed


def explain(key: Key, programmed: Programmed, is_listening: bool) -> dict[str, Any] | None:
    """None if the family has no rules for the Service and wants none."""
    if refusal := programmed.refused.get(key):
        return {"upToDate": False, "lastSyncError": refusal, "ports": []}
    service, wanted = programmed.services.get(key), programmed.wanted.get(key)
    if service is None and wanted is None:
        return None
    is_whole = not any(e.key == key and e.event != AFFINITY_FULL for e in programmed.problems)
    facts: dict[str, Any] = {"upToDate": service == wanted and is_whole and not programmed.error}
    if programmed.error:
        facts["lastSyncError"] = programmed.error
    if service is None or programmed.node is None:
        return facts | {"ports": []}
    if check := service.health_check:
        facts["healthCheck"] = {
            "nodePort": check.node_port,
            "localEndpoints": check.ready_local_addresses,
            "listening": is_listening,
        }
    return facts | {
        "podTraffic": _pod_traffic(programmed.node),
        "affinitySeconds": service.affinity_seconds,
        "ports": [_port(port, programmed.node) for port in service.ports],
    }


def _pod_traffic(node: NodePlan) -> str:
    if isinstance(node.pods, PodInterface):
        return f"arrives on {node.pods.name}{'*' * node.pods.is_prefix}"
    return f"comes from {node.pods}" if node.pods else "is not detected, and counts as outside"


def _port(port: PortPlan, node: NodePlan) -> dict[str, Any]:
    return {
        "name": port.name,
        "protocol": port.protocol.name,
        "frontends": [_frontend(frontend, node) for frontend in port.frontends],
        "pools": {"cluster": _pool(port.cluster_pool), "local": _pool(port.local_pool)},
        **_extras(port),
    }


def _extras(port: PortPlan) -> dict[str, Any]:
    """Only those that annotations have asked for."""
    spreads = {"cluster": port.cluster_spread, "local": port.local_spread}
    extras = {
        "portRanges": [f"{first}-{last}" for first, last in port.ranges],
        "shares": {
            name: dict(zip(_pool(tuple(shares)), map(float, shares.values()), strict=True))
            for name, spread in spreads.items()
            if spread and (shares := spread.shares())
        },
        "sourceHash": any(spread and spread.runs for spread in spreads.values()),
        "closesConnections": port.closes_connections,
    }
    return {name: value for name, value in extras.items() if value}


def _pool(endpoints: tuple[Endpoint, ...]) -> list[str]:
    return [
        format_host_port(e.address, e.port) if e.port else format_address(e.address)
        for e in endpoints
    ]


def _frontend(frontend: Frontend, node: NodePlan) -> dict[str, Any]:
    addresses = (frontend.address,) if frontend.address else node.node_port_addresses
    return {
        "kind": frontend.kind,
        "addresses": ["*"] if addresses is None else list(map(format_address, addresses)),
        "port": frontend.port,
        "allowedSources": list(map(str, frontend.allowed_sources)) or ["*"],
        "from": {
            source: {
                "to": route.target.value,
                "masquerade": route.masquerade,
                "why": route.reason,
            }
            for source, route in frontend.routes._asdict().items()
        },
    }
