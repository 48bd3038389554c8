"""Says what is programmed for each Service, and how far that can be trusted: `/debug/services`."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.config.options import Options
from proxy.net import Family
from proxy.plan.problems import Problem
from proxy.status import catalog
from proxy.status.connections import Connections
from proxy.status.contact import Contact
from proxy.status.explain import explain
from proxy.status.health import Health
from proxy.status.health_ports import HealthPorts
from proxy.status.programmed import Programmed
from proxy.status.tally import Tally

# A change that has waited this much longer than minSyncPeriod is held up by something.
_USUAL_SYNC_SECONDS = 2
_NOTHING_PROGRAMMED = (
    "the Service doesn't exist, is headless or ExternalName, is labelled for another proxy, has "
    "no usable address in this node's IP families, or has not been synced yet"
)


class ServicePages(Struct, frozen=True, kw_only=True):
    """For the thread that serves them. It only reads what the sync thread reports."""

    options: Options
    programmed: Mapping[Family, Programmed]
    ports: Mapping[Family, HealthPorts]
    problems: Callable[[Key], list[Problem]]
    health: Health
    contact: Contact
    connections: Connections | None
    tally: Tally

    def index(self) -> dict[str, Any]:
        held = [
            keys
            for each in self.programmed.values()
            for keys in (each.services, each.wanted, each.refused)
        ]
        return {
            "mode": self.options.config.mode,
            "doubts": sorted({doubt for each in self.programmed for doubt in self._doubts(each)}),
            "services": sorted(set[Key]().union(*held)),
        }

    def describe(self, key: Key) -> dict[str, Any]:
        doubts = {family: self._doubts(family) for family in self.programmed}
        families = {
            family: facts | {"upToDate": facts["upToDate"] and not doubts[family]}
            for family, programmed in self.programmed.items()
            if (facts := explain(key, programmed, self.ports[family].is_listening(key)))
        }
        problems = self.problems(key) + [
            each for held in self.programmed.values() for each in held.problems if each.key == key
        ]
        description = {
            "service": key,
            "mode": self.options.config.mode,
            "secondsSinceApiContact": round(max(self.contact.ages().values()), 1),
            "doubts": sorted(set().union(*doubts.values())),
            "families": families,
            "leftOut": list(map(str, problems)),
        }
        if self.connections:
            description["connections"] = [
                {"port": port, "outcome": outcome, "count": count}
                for (namespace, name, port, outcome), count in self.count_connections().items()
                if f"{namespace}/{name}" == key
            ]
        return description if families else description | {"why": _NOTHING_PROGRAMMED}

    def count_connections(self) -> Mapping[tuple[str, ...], int]:
        if self.connections is None or not all(each.node for each in self.programmed.values()):
            return {}
        services = {
            family: list(each.services.values()) for family, each in self.programmed.items()
        }
        series = self.connections.series(services)
        self.tally.replace(catalog.CONNECTIONS, series)
        self.tally.set(catalog.UNLISTED_CONNECTIONS, self.connections.unlisted)
        return series

    def _doubts(self, family: Family) -> list[str]:
        """The reasons why any Service's plan may be behind the cluster."""
        waited = self.health.backlog_seconds(family)
        is_held_up = waited > self.options.min_sync_period + _USUAL_SYNC_SECONDS
        backlog = [f"{family} changes have waited {waited:.0f} s"] if is_held_up else []
        return self.contact.doubts() + backlog
