"""Plans one Service in one family, from what it asks for and the endpoints that it has."""

from typing import NamedTuple

from msgspec.structs import replace

from proxy.cluster.node_facts import NodeFacts
from proxy.net import Cidr, Family, Transport, format_address, format_host_port, outermost
from proxy.plan.annotations import ignored
from proxy.plan.balanced import decide_balanced, on_one_port
from proxy.plan.capabilities import Capabilities, Extra, Feature
from proxy.plan.claims import Claims
from proxy.plan.endpoints import Candidate, Candidates, Pools, choose_pools
from proxy.plan.hashing import MAX_HASHED_ENDPOINTS, MAX_HASHED_FRONTENDS
from proxy.plan.model import (
    Endpoint,
    Frontend,
    FrontendKind,
    HealthCheck,
    PortPlan,
    Routes,
    ServicePlan,
    Target,
)
from proxy.plan.problems import ADDRESS_CONFLICT, INVALID_ANNOTATION, UNSUPPORTED, Problem
from proxy.plan.routes import Policy, decide
from proxy.plan.services import Listener, PortRequest, Request, unsupported
from proxy.plan.spread import spread
from proxy.settings import Settings

# Of one Service, summed over its ports. At this many, a change costs about two CPU seconds.
MAX_PINNED_ENDPOINTS = 10_000

_FIELDS = {
    FrontendKind.CLUSTER_IP: "spec.clusterIPs",
    FrontendKind.LOAD_BALANCER: "status.loadBalancer.ingress",
    FrontendKind.EXTERNAL_IP: "spec.externalIPs",
    FrontendKind.NODE_PORT: "spec.ports[].nodePort",
}


class Context(NamedTuple):
    """What is the same for all the Services of a family."""

    family: Family
    node: NodeFacts
    settings: Settings
    capabilities: Capabilities
    policy: Policy
    claims: Claims


class ServicePlanner:
    def __init__(
        self, context: Context, request: Request, candidates: Candidates, problems: list[Problem]
    ) -> None:
        """It adds to `problems`."""
        self._context = context
        self._request = request
        self._candidates = candidates
        self._problems = problems
        self._allowed = self._allowed_sources() if request.source_ranges else ()
        self._extras = request.extras
        self._listed = candidates.listed() if request.extras.close_connections else ()
        if request.extras.balance and not self._can_hash():
            self._extras = replace(request.extras, balance=False)

    def plan(self) -> ServicePlan:
        request = self._request
        ports = tuple([self._plan_port(port) for port in request.ports])
        return ServicePlan(
            request.key,
            request.cluster_ip,
            ports,
            request.affinity_seconds if request.affinity_seconds and self._can_pin(ports) else 0,
            self._health_check() if request.health_check_node_port else None,
            request.internal_policy_local or request.external_policy_local,
            request.preserves_destination and self._context.capabilities.balances_only,
            request.may_modify or not self._context.capabilities.balances_only,
            self._candidates.slice_keys() if self._extras.close_connections else (),
        )

    def _plan_port(self, port: PortRequest) -> PortPlan:
        context, extras = self._context, self._extras
        candidates = self._candidates.of_port(port.name, port.protocol)
        pools = choose_pools(candidates, context.node, context.settings.node_hints)
        frontends = self._frontends(port, pools)
        targets = [route.target for frontend in frontends for route in frontend.routes]
        cluster = pools.cluster if Target.CLUSTER in targets else ()
        local = pools.local if pools.local and Target.LOCAL in targets else ()
        if refused := context.capabilities.refuses:
            if Feature.MIXED_PORTS in refused:
                cluster, local = self._on_one_port(cluster), self._on_one_port(local)
            if Feature.HOST_ENDPOINTS in refused:
                self._report_host_endpoints(cluster + local)
        cluster_spread = local_spread = None
        if extras.split or extras.balance:
            names = {each.endpoint: each.pod_name for each in candidates}
            cluster, cluster_spread = spread(cluster, names, extras)
            local, local_spread = spread(local, names, extras)
        closes = extras.close_connections and port.protocol is Transport.TCP
        return PortPlan(
            port.name,
            port.protocol,
            frontends,
            cluster,
            local,
            self._listed if closes else _keeping_flows(candidates, port.protocol),
            self._hairpins(frontends, cluster, local),
            cluster_spread,
            local_spread,
            port.ranges,
            closes,
        )

    def _on_one_port(self, pool: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
        if (kept := on_one_port(pool)) != pool:
            self._problems.append(unsupported(self._request.key, Feature.MIXED_PORTS, "spec.ports"))
        return kept

    def _report_host_endpoints(self, pooled: tuple[Endpoint, ...]) -> None:
        """They stay in the pools, since a network plugin may have made a way to them."""
        if any(each.is_local and each.address in self._context.node.ips for each in pooled):
            key = self._request.key
            self._problems.append(unsupported(key, Feature.HOST_ENDPOINTS, "endpoints"))

    def _frontends(self, port: PortRequest, pools: Pools) -> tuple[Frontend, ...]:
        request, frontends = self._request, []
        for listener, kind in port.listeners.items():
            if obstacle := self._obstacle(listener, port):
                field = Extra.PORT_RANGES.field if port.ranges else _FIELDS[kind]
                self._problems.append(
                    Problem("Service", request.key, field, obstacle, ADDRESS_CONFLICT)
                )
                continue
            routes = self._routes(kind, bool(pools.cluster), bool(pools.local))
            allowed = self._allowed if self._allowed and kind is FrontendKind.LOAD_BALANCER else ()
            frontends.append(Frontend(kind, listener.address, listener.port, routes, allowed))
        return tuple(frontends)

    def _routes(self, kind: FrontendKind, has_endpoints: bool, has_local: bool) -> Routes:
        context, request = self._context, self._request
        if context.capabilities.balances_only:
            uses_dsr = context.settings.winkernel.enable_dsr
            return decide_balanced(request, kind, uses_dsr, has_endpoints, has_local)
        is_external = kind is not FrontendKind.CLUSTER_IP
        is_local = request.external_policy_local if is_external else request.internal_policy_local
        falls_back = self._extras.local_fallback
        return decide(context.policy, is_external, is_local, has_endpoints, has_local, falls_back)

    def _obstacle(self, listener: Listener, port: PortRequest) -> str:
        """Why the Service can't have this frontend, if it can't."""
        address, protocol, number = listener
        winner = self._context.claims.winner(listener)
        is_lost = winner.service != self._request.key or winner.port_name != port.name
        if port.ranges and address:
            where = format_address(address)
            if is_lost:
                return f"Service {winner.service} has the {protocol.name} ranges of {where}"
            if address in self._context.node.ips:
                return f"{where} is this node's own address, whose ports no range takes"
        elif is_lost:
            place = format_host_port(address, number) if address else f"NodePort {number}"
            return f"{place}/{protocol.name} is taken by Service {winner.service}"
        return ""

    def _hairpins(
        self,
        frontends: tuple[Frontend, ...],
        cluster: tuple[Endpoint, ...],
        local: tuple[Endpoint, ...],
    ) -> tuple[Endpoint, ...]:
        pooled = tuple(dict.fromkeys(cluster + local)) if cluster and local else cluster or local
        if self._context.capabilities.hairpins_for_all or any(
            map(_admits_other_nodes_pods, frontends)
        ):
            return pooled
        return tuple([each for each in pooled if each.is_local])

    def _allowed_sources(self) -> tuple[Cidr, ...]:
        ranges = list(self._request.source_ranges)
        node_ip = self._context.node.ip(self._context.family)
        if node_ip and any(node_ip in cidr for cidr in ranges):
            # Where a balancer's address is routed to the node, the node sends from that address.
            ranges += [
                Cidr.host(listener.address)
                for port in self._request.ports[:1]
                for listener, kind in port.listeners.items()
                if kind is FrontendKind.LOAD_BALANCER and listener.address
            ]
        return outermost(ranges)

    def _can_pin(self, ports: tuple[PortPlan, ...]) -> bool:
        count = sum(max(len(port.cluster_pool), len(port.local_pool)) for port in ports)
        if count <= MAX_PINNED_ENDPOINTS or not self._context.capabilities.pins_by_rules:
            return True
        key, field = self._request.key, "spec.sessionAffinity"
        message = (
            f"its ports have over {MAX_PINNED_ENDPOINTS:,} endpoints in all, which is the limit in"
            " this proxy mode, so clients connect without affinity"
        )
        self._problems.append(Problem("Service", key, field, message, UNSUPPORTED))
        return False

    def _can_hash(self) -> bool:
        ports = self._request.ports
        if sum(len(port.listeners) for port in ports) > MAX_HASHED_FRONTENDS:
            reason = f"the limit is {MAX_HASHED_FRONTENDS} pairs of address and port"
        elif self._candidates.most_on_a_port() > MAX_HASHED_ENDPOINTS:
            reason = f"the limit is {MAX_HASHED_ENDPOINTS} endpoints"
        else:
            return True
        self._problems.append(ignored(self._request.key, Extra.BALANCE, reason, INVALID_ANNOTATION))
        return False

    def _health_check(self) -> HealthCheck:
        ready_here = {
            each.endpoint.address
            for port in self._request.ports
            for each in self._candidates.of_port(port.name, port.protocol)
            if each.ready and each.endpoint.is_local
        }
        return HealthCheck(self._request.health_check_node_port, len(ready_here))


def _keeping_flows(candidates: list[Candidate], protocol: Transport) -> tuple[Endpoint, ...]:
    if protocol is not Transport.UDP:
        return ()
    return tuple([each.endpoint for each in candidates if each.serving or each.ready])


def _admits_other_nodes_pods(frontend: Frontend) -> bool:
    """To other nodes' endpoints, unmasqueraded. Their own node takes their ClusterIP traffic."""
    routes = frontend.routes
    is_external = frontend.kind is not FrontendKind.CLUSTER_IP
    return is_external and routes.leads_to(Target.CLUSTER) and not routes.pod.masquerade
