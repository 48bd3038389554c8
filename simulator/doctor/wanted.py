"""What the API has asked of each frontend, in every version since a round began.

A healthy proxy's rules are those of some recent moment. So an endpoint is stale only if no version
has it, and missing only if every version has it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from proxy.backends import load_mode
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, EndpointSlice, Key, Service, SliceEndpoint
from proxy.net import Address, Family, Transport, family_of, format_address, format_host_port
from proxy.plan.capabilities import Extra
from proxy.plan.model import Frontend, PortPlan, ServicePlan
from proxy.plan.planner import Planner
from proxy.plan.problems import Problem
from proxy.settings import Settings
from simulator.model.addresses import addresses_in


class Spot(NamedTuple):
    family: Family
    # None for a NodePort.
    address: Address | None
    protocol: Transport
    # 0 for a Service's port ranges.
    port: int

    def __str__(self) -> str:
        if self.address and not self.port:
            return f"{self.protocol.name} ranges at {format_address(self.address)}"
        if self.address is None:
            return f"{self.family} NodePort {self.port}/{self.protocol.name}"
        return f"{format_host_port(self.address, self.port)}/{self.protocol.name}"


class Want(Struct, frozen=True, gc=False):
    service: ServicePlan
    port: PortPlan
    frontend: Frontend


class Wanted:
    def __init__(
        self, everything: Changes, node: NodeFacts, settings: Settings, is_ours: bool | None = True
    ) -> None:
        """`is_ours` is None if the proxy's make is unknown. Upstream ignores our annotations."""
        self.node, self.settings, self._is_ours = node, settings, is_ours
        capabilities = load_mode(settings.mode).capabilities
        self._extras = capabilities.extras
        if is_ours is False:
            capabilities = replace(capabilities, extras=frozenset())
        families = [family_of(ip) for ip in node.ips] or [Family.IPV4]
        self._planner = Planner(families, settings, capabilities, node)
        self.plans = self._planner.plans
        # None stands for a time at which no Service had the spot.
        self.versions: dict[Spot, list[Want | None]] = {}
        # The two proxies differ on these: they are malformed, claimed twice or annotated.
        self.disputed: dict[Spot, Key] = {}
        self.services: dict[Key, Service] = {}
        self.slices: dict[Key, dict[Key, EndpointSlice]] = defaultdict(dict)
        self._spots: dict[tuple[Family, Key], list[Spot]] = {}
        self._absorb(everything, before=[])

    def update(self, changes: Changes) -> None:
        self._absorb(changes, before=[None])

    def listed(self, service: Key) -> Iterator[tuple[Address, SliceEndpoint]]:
        """Every endpoint of a Service's slices, whatever its state."""
        for each in self.slices[service].values():
            for endpoint in each.endpoints or ():
                for address in addresses_in(endpoint.addresses[:1]):
                    yield address, endpoint

    def problems(self, key: Key) -> list[Problem]:
        return self._planner.problems(key)

    def extras_of(self, key: Key) -> list[Extra]:
        """Those of a Service's annotations that our proxy would honour in this mode."""
        notes = self.services[key].metadata.annotations
        return [
            each for each in Extra if each in self._extras and getattr(notes, each.name.lower())
        ]

    def _absorb(self, changes: Changes, before: list[Want | None]) -> None:
        update = self._planner.update(changes)
        self._keep(changes)
        now: dict[Spot, Want | None] = {}
        for family, keys in update.changed.items():
            for key in keys:
                now |= dict.fromkeys(self._spots.pop((family, key), ()))
            for service in filter(None, map(self.plans[family].services.get, keys)):
                wants = dict(_wants(family, service))
                self._spots[family, service.key] = list(wants)
                now |= wants
        for spot, want in now.items():
            self.versions.setdefault(spot, before.copy()).append(want)
            if want and self._is_ours is None and self.extras_of(want.service.key):
                self.disputed[spot] = want.service.key
        for problem in update.new_problems:
            if troubled := self.services.get(problem.key):
                self.disputed |= dict.fromkeys(self._left_out(troubled), troubled.key)

    def _keep(self, changes: Changes) -> None:
        self.services |= {key: each for key, each in changes.services.items() if each}
        for key, each in changes.slices.items():
            if each and each.service_key:
                self.slices[each.service_key][key] = each

    def _left_out(self, service: Service) -> Iterator[Spot]:
        spec, ingress = service.spec, service.status.load_balancer.ingress
        addresses = list(addresses_in([*spec.external_ips, *(each.ip for each in ingress)]))
        for port in spec.ports:
            if protocol := Transport.__members__.get(port.protocol):
                for address in addresses:
                    spot = Spot(family_of(address), address, protocol, port.port)
                    if spot not in self._spots.get((spot.family, service.key), ()):
                        yield spot


def _wants(family: Family, service: ServicePlan) -> Iterator[tuple[Spot, Want]]:
    for port in service.ports:
        for frontend in port.frontends:
            spot = Spot(family, frontend.address, port.protocol, frontend.port)
            yield spot, Want(service, port, frontend)
