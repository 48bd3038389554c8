"""Plans the Services of one IP family."""

from collections.abc import Iterable

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Key
from proxy.net import Cidr, Family
from proxy.plan.capabilities import Capabilities
from proxy.plan.claims import Claims
from proxy.plan.endpoints import Candidates
from proxy.plan.model import Plan
from proxy.plan.node import plan_node
from proxy.plan.problems import Problem
from proxy.plan.routes import Policy
from proxy.plan.service_planner import Context, ServicePlanner
from proxy.plan.services import Request
from proxy.settings import Settings

# Of one Service in one family: its frontends, times the endpoints behind each.
MAX_PATHS = 1_000_000


class FamilyPlanner:
    def __init__(
        self, family: Family, settings: Settings, capabilities: Capabilities, node: NodeFacts
    ) -> None:
        self.plan = Plan(plan_node(family, settings, capabilities, node, ()))
        self._family = family
        self._settings = settings
        self._capabilities = capabilities
        self._node = node
        self._requests: dict[Key, Request] = {}
        self._claims = Claims()
        self._context = self._current_context()

    def set_node(self, node: NodeFacts, service_cidrs: Iterable[Cidr]) -> set[Key]:
        """Take in news of the node, and return the Services to replan."""
        before = self._node.ips, self._node.zone, self._context.policy
        self._node = node
        self.plan.node = plan_node(
            self._family, self._settings, self._capabilities, node, service_cidrs
        )
        self._context = self._current_context()
        after = node.ips, node.zone, self._context.policy
        return set() if before == after else set(self._requests)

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
        planned = ServicePlanner(self._context, request, candidates, problems).plan()
        if planned == self.plan.services.get(key):
            return False
        self.plan.services[key] = planned
        return True

    def _candidates(self, request: Request, slices: Iterable[EndpointSlice]) -> Candidates:
        ports, ranged, frontends = [], [], 0
        for port in request.ports:
            ports.append((port.name, port.protocol))
            frontends += len(port.listeners)
            if port.ranges:
                ranged.append(ports[-1])
        most = MAX_PATHS // (frontends or 1)
        return Candidates(slices, ports, most, self._family, self._node, ranged)

    def _current_context(self) -> Context:
        policy = Policy(
            masquerade_all=self._settings.masquerade_all,
            detects_pods=self.plan.node.pods is not None,
            pools_by_source=self._capabilities.pools_by_source,
        )
        return Context(
            self._family, self._node, self._settings, self._capabilities, policy, self._claims
        )
