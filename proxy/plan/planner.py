"""Keeps each family's plan in step with the cluster, replanning only what a change touches."""

from collections.abc import Iterable

from msgspec import Struct

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, EndpointSlice, Key, Service, ServiceCidr
from proxy.net import Cidr, Family
from proxy.plan.capabilities import Capabilities
from proxy.plan.family import FamilyPlanner
from proxy.plan.model import Plan
from proxy.plan.problems import Problem
from proxy.plan.services import read_service
from proxy.settings import Settings


class Update(Struct):
    # The Services whose plan was added, altered or removed.
    changed: dict[Family, list[Key]]
    # Each problem is reported when it appears, and not again while it lasts.
    new_problems: list[Problem] = []
    replanned: int = 0


class Planner:
    def __init__(
        self,
        families: Iterable[Family],
        settings: Settings,
        capabilities: Capabilities,
        node: NodeFacts,
    ) -> None:
        self._node = node
        self._capabilities = capabilities
        self._families = {
            family: FamilyPlanner(family, settings, capabilities, node) for family in families
        }
        self.plans: dict[Family, Plan] = {
            family: planner.plan for family, planner in self._families.items()
        }
        self._slices: dict[Key, dict[Key, EndpointSlice]] = {}
        self._slice_owners: dict[Key, Key] = {}
        self._service_cidrs: dict[Key, list[Cidr]] = {}
        self._malformed: dict[Key, list[Problem]] = {}
        self._reported: dict[Key, set[Problem]] = {}
        # What has been taken in since the last `replan`.
        self._stale: set[Key] = set()
        self._new_problems: list[Problem] = []

    def update(self, changes: Changes, node: NodeFacts | None = None) -> Update:
        """Bring `plans` up to date. `node` may be left out while it stays the same."""
        self.take_in(changes, node)
        return self.replan()

    def take_in(self, changes: Changes, node: NodeFacts | None = None) -> None:
        """The first half of `update`, after which the Service objects are no longer needed."""
        for key, service_cidr in changes.service_cidrs.items():
            self._set_service_cidr(key, service_cidr, self._new_problems)
        if changes.service_cidrs or node not in (None, self._node):
            self._stale |= self._set_node(node or self._node)
        for key, service in changes.services.items():
            self._stale |= self._set_service(key, service)
        for key, endpoint_slice in changes.slices.items():
            self._set_slice(key, endpoint_slice, self._stale)

    def replan(self) -> Update:
        """The second half."""
        update = Update({family: [] for family in self._families}, self._new_problems)
        stale, self._stale, self._new_problems = sorted(self._stale), set(), []
        for key in stale:
            self._replan(key, update)
        return update

    def problems(self, service: Key) -> list[Problem]:
        """What is left out of one Service's plan at present."""
        return sorted(self._reported.get(service, ()))

    def _set_node(self, node: NodeFacts) -> set[Key]:
        self._node = node
        cidrs = [cidr for cidrs in self._service_cidrs.values() for cidr in cidrs]
        return {key for planner in self._families.values() for key in planner.set_node(node, cidrs)}

    def _set_service_cidr(self, key: Key, new: ServiceCidr | None, problems: list[Problem]) -> None:
        self._service_cidrs.pop(key, None)
        if new is None:
            return
        for text in new.spec.cidrs:
            try:
                self._service_cidrs.setdefault(key, []).append(Cidr.parse(text))
            except ValueError as error:
                problems.append(Problem("ServiceCIDR", key, "spec.cidrs", str(error)))

    def _set_service(self, key: Key, service: Service | None) -> set[Key]:
        requests, problems = read_service(key, service, self._capabilities) if service else ({}, [])
        self._malformed.pop(key, None)
        if problems:
            self._malformed[key] = problems
        stale = {key}
        for family, planner in self._families.items():
            stale |= planner.set_request(key, requests.get(family))
        return stale

    def _set_slice(self, key: Key, new: EndpointSlice | None, stale: set[Key]) -> None:
        # A slice's owner is only a label, so an edit can move it between Services.
        if old_owner := self._slice_owners.pop(key, None):
            stale.add(old_owner)
            del self._slices[old_owner][key]
            if not self._slices[old_owner]:
                del self._slices[old_owner]
        if new and not new.is_excluded and (owner := new.service_key):
            stale.add(owner)
            self._slice_owners[key] = owner
            self._slices.setdefault(owner, {})[key] = new

    def _replan(self, key: Key, update: Update) -> None:
        update.replanned += 1
        problems = list(self._malformed.get(key, ()))
        owned = self._slices.get(key, {})
        # In a fixed order, so that the plan doesn't depend on which slice arrived first.
        slices = [owned[name] for name in sorted(owned)]
        for family, planner in self._families.items():
            if planner.replan(key, slices, problems):
                update.changed[family].append(key)
        reported = self._reported.pop(key, set())
        if problems:
            self._reported[key] = set(problems)
            update.new_problems += sorted(self._reported[key] - reported)
