"""What the kernel holds for one family: each Service's plan as of its last successful sync."""

from collections import Counter
from collections.abc import Collection, Iterator

from proxy.cluster.objects import Key
from proxy.plan.model import FrontendKind, NodePlan, Plan, ServicePlan, Target
from proxy.plan.problems import RULES_REFUSED, Problem


class Programmed:
    def __init__(self) -> None:
        self.node: NodePlan | None = None
        self.services: dict[Key, ServicePlan] = {}
        # What is wanted, which is ahead of `services` while syncs fail.
        self.wanted: dict[Key, ServicePlan] = {}
        self.error = ""
        self.problems: Collection[Problem] = ()
        # Why the kernel won't take these Services' rules.
        self.refused: dict[Key, str] = {}
        # By traffic policy, "internal" or "external".
        self.without_local_endpoints: Counter[str] = Counter()

    @property
    def served(self) -> int:
        """HNS refuses Services that are still in the plan."""
        return len(self.services) - sum(key in self.services for key in self.refused)

    def sync_succeeded(
        self, plan: Plan, changed: Collection[Key], problems: Collection[Problem]
    ) -> None:
        self.node, self.wanted, self.error = plan.node, plan.services, ""
        self.problems = problems
        self.refused = {each.key: each.message for each in problems if each.event == RULES_REFUSED}
        for key in changed:
            old, new = self.services.get(key), plan.services.get(key)
            for policy in _starved_policies(old):
                self.without_local_endpoints[policy] -= 1
            for policy in _starved_policies(new):
                self.without_local_endpoints[policy] += 1
            if new is None:
                self.services.pop(key, None)
            else:
                self.services[key] = new

    def sync_failed(self, plan: Plan, error: str) -> None:
        self.wanted, self.error = plan.services, error


def _starved_policies(service: ServicePlan | None) -> Iterator[str]:
    """For each port, the policies that drop traffic because all its endpoints are elsewhere."""
    if service and service.has_local_policy:
        for port in service.ports:
            yield from {
                "internal" if frontend.kind is FrontendKind.CLUSTER_IP else "external"
                for frontend in port.frontends
                if frontend.routes.leads_to(Target.DROP)
            }
