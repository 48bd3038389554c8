"""Plans the Services of one IP family."""

from collections.abc import Iterable

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Key
from proxy.net import Cidr, Family, Transport, format_host_port, outermost
from proxy.plan.balanced import decide_balanced, on_one_port
from proxy.plan.claims import Claims
from proxy.plan.endpoints import Candidates, Pools, choose_pools
from proxy.plan.model import (
    ADDRESS_CONFLICT,
    Capabilities,
    Endpoint,
    Feature,
    Frontend,
    FrontendKind,
    HealthCheck,
    Plan,
    PortPlan,
    Problem,
    Routes,
    ServicePlan,
    Target,
)
from proxy.plan.node import plan_node
from proxy.plan.routes import Policy, decide
from proxy.plan.services import Listener, PortRequest, Request, unsupported
from proxy.settings import Settings

# Of one Service in one family: its frontends, times the endpoints behind each.
MAX_PATHS = 1_000_000

_FIELDS = {
    FrontendKind.CLUSTER_IP: "spec.clusterIPs",
    FrontendKind.LOAD_BALANCER: "status.loadBalancer.ingress",
    FrontendKind.EXTERNAL_IP: "spec.externalIPs",
    FrontendKind.NODE_PORT: "spec.ports[].nodePort",
}


class FamilyPlanner:
    def __init__(
        self, family: Family, settings: Settings, capabilities: Capabilities, node: NodeFacts
    ) -> None:
        self.plan = Plan(plan_node(family, settings, capabilities, node, ()))
        self._family = family
        self._settings = settings
        self._capabilities = capabilities
        self._node = node
        self._policy = self._current_policy()
        self._requests: dict[Key, Request] = {}
        self._claims = Claims()

    def set_node(self, node: NodeFacts, service_cidrs: Iterable[Cidr]) -> set[Key]:
        """Take in news of the node, and return the Services to replan."""
        before = self._node.ips, self._node.zone, self._policy
        self._node = node
        self.plan.node = plan_node(
            self._family, self._settings, self._capabilities, node, service_cidrs
        )
        self._policy = self._current_policy()
        return set() if before == (node.ips, node.zone, self._policy) else set(self._requests)

    def set_request(self, key: Key, request: Request | None) -> set[Key]:
        """Take in a Service's new version, and return the rivals to replan along with it."""
        old = self._requests.pop(key, None)
        if request is not None:
            self._requests[key] = request
        return set() if old == request else self._claims.replace(old, request)

    def replan(self, key: Key, slices: Iterable[EndpointSlice], problems: list[Problem]) -> bool:
        """Plan one Service anew, and return whether that changed the plan."""
        request = self._requests.get(key)
        if request is None:
            return self.plan.services.pop(key, None) is not None
        candidates = self._candidates(request, slices)
        problems += candidates.problems
        planned = self._plan_service(request, candidates, problems)
        if planned == self.plan.services.get(key):
            return False
        self.plan.services[key] = planned
        return True

    def _candidates(self, request: Request, slices: Iterable[EndpointSlice]) -> Candidates:
        ports, frontends = [], 0
        for port in request.ports:
            ports.append((port.name, port.protocol.name))
            frontends += len(port.listeners)
        return Candidates(slices, ports, MAX_PATHS // (frontends or 1), self._family, self._node)

    def _current_policy(self) -> Policy:
        return Policy(
            masquerade_all=self._settings.masquerade_all,
            detects_pods=self.plan.node.pods is not None,
            pools_by_source=self._capabilities.pools_by_source,
        )

    def _plan_service(
        self, request: Request, candidates: Candidates, problems: list[Problem]
    ) -> ServicePlan:
        allowed = self._allowed_sources(request) if request.source_ranges else ()
        ports = [
            self._plan_port(request, port, candidates, allowed, problems) for port in request.ports
        ]
        return ServicePlan(
            request.key,
            request.cluster_ip,
            tuple(ports),
            request.affinity_seconds,
            _health_check(request, candidates) if request.health_check_node_port else None,
            request.internal_policy_local or request.external_policy_local,
            request.preserves_destination and self._capabilities.balances_only,
            request.may_modify or not self._capabilities.balances_only,
        )

    def _plan_port(
        self,
        request: Request,
        port: PortRequest,
        all_candidates: Candidates,
        allowed_sources: tuple[Cidr, ...],
        problems: list[Problem],
    ) -> PortPlan:
        candidates = all_candidates.of_port(port.name, port.protocol)
        pools = choose_pools(candidates, self._node, self._settings.node_hints)
        frontends = []
        for listener, kind in port.listeners.items():
            winner = self._claims.winner(listener)
            if winner.service != request.key or winner.port_name != port.name:
                problems.append(_conflict(request.key, listener, kind, winner.service))
                continue
            routes = self._routes(request, kind, pools)
            allowed = allowed_sources if kind is FrontendKind.LOAD_BALANCER else ()
            frontends.append(Frontend(kind, listener.address, listener.port, routes, allowed))
        targets = [route.target for frontend in frontends for route in frontend.routes]
        has_flows = port.protocol is Transport.UDP
        cluster = pools.cluster if Target.CLUSTER in targets else ()
        local = pools.local if Target.LOCAL in targets else ()
        if Feature.MIXED_PORTS in self._capabilities.refuses:
            size = len(cluster) + len(local)
            cluster, local = on_one_port(cluster), on_one_port(local)
            if len(cluster) + len(local) < size:
                problems.append(unsupported(request.key, Feature.MIXED_PORTS, "spec.ports"))
        return PortPlan(
            port.name,
            port.protocol,
            tuple(frontends),
            cluster,
            local,
            tuple([each.endpoint for each in candidates if each.serving or each.ready])
            if has_flows
            else (),
            self._hairpins(frontends, cluster, local),
        )

    def _routes(self, request: Request, kind: FrontendKind, pools: Pools) -> Routes:
        has_endpoints, has_local = bool(pools.cluster), bool(pools.local)
        if self._capabilities.balances_only:
            uses_dsr = self._settings.winkernel.enable_dsr
            return decide_balanced(request, kind, uses_dsr, has_endpoints, has_local)
        is_external = kind is not FrontendKind.CLUSTER_IP
        is_local = request.external_policy_local if is_external else request.internal_policy_local
        return decide(self._policy, is_external, is_local, has_endpoints, has_local)

    def _hairpins(
        self, frontends: list[Frontend], cluster: tuple[Endpoint, ...], local: tuple[Endpoint, ...]
    ) -> tuple[Endpoint, ...]:
        pooled = tuple(dict.fromkeys(cluster + local)) if cluster and local else cluster or local
        if self._capabilities.hairpins_for_all or any(map(_admits_other_nodes_pods, frontends)):
            return pooled
        return tuple([each for each in pooled if each.is_local])

    def _allowed_sources(self, request: Request) -> tuple[Cidr, ...]:
        ranges = list(request.source_ranges)
        node_ip = self._node.ip(self._family)
        if node_ip and any(node_ip in cidr for cidr in ranges):
            # Where a balancer's address is routed to the node, the node sends from that address.
            ranges += [
                Cidr.host(listener.address)
                for listener, kind in request.ports[0].listeners.items()
                if kind is FrontendKind.LOAD_BALANCER and listener.address
            ]
        return outermost(ranges)


def _admits_other_nodes_pods(frontend: Frontend) -> bool:
    """To other nodes' endpoints, unmasqueraded. Their own node takes their ClusterIP traffic."""
    routes = frontend.routes
    is_external = frontend.kind is not FrontendKind.CLUSTER_IP
    return is_external and routes.leads_to(Target.CLUSTER) and not routes.pod.masquerade


def _health_check(request: Request, candidates: Candidates) -> HealthCheck:
    ready_here = {
        each.endpoint.address
        for port in request.ports
        for each in candidates.of_port(port.name, port.protocol)
        if each.ready and each.endpoint.is_local
    }
    return HealthCheck(request.health_check_node_port, len(ready_here))


def _conflict(loser: Key, listener: Listener, kind: FrontendKind, winner: Key) -> Problem:
    address, protocol, port = listener
    place = format_host_port(address, port) if address else f"NodePort {port}"
    message = f"{place}/{protocol.name} is taken by Service {winner}"
    return Problem("Service", loser, _FIELDS[kind], message, ADDRESS_CONFLICT)
