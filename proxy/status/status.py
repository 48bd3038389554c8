"""Takes the daemon's reports, and serves them as health, metrics and status pages."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import NoReturn, TypeAlias

from proxy.cluster.objects import Key
from proxy.config.options import Options
from proxy.logs import lost_log_lines
from proxy.net import Address, Family
from proxy.plan.model import NodePlan, Plan
from proxy.plan.problems import AFFINITY_FULL, Problem
from proxy.status import catalog
from proxy.status.connections import Connections
from proxy.status.contact import Contact
from proxy.status.health import Health
from proxy.status.health_ports import HealthPorts, PostEvent
from proxy.status.pages import HealthPages, MetricsPages
from proxy.status.probe import SOCKET_VARIABLE
from proxy.status.programmed import Programmed
from proxy.status.server import HttpServer
from proxy.status.service_pages import ServicePages
from proxy.status.serving import Serving, Site
from proxy.status.tally import Tally

# `Backend.statistics`. It is called at each scrape, since packet counters move between syncs.
Statistics: TypeAlias = Callable[[], Mapping[tuple[str, ...], int]]


class Status:
    """Any thread may report, but only one may report syncs. No report waits on a client."""

    def __init__(
        self,
        options: Options,
        families: Collection[Family],
        *,
        post_event: PostEvent,
        problems: Callable[[Key], list[Problem]],
        connections: Connections | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        config = options.config
        self.families = families
        self._options = options
        self._started_at = time.time()
        self._tally = Tally(config.mode, families)
        self._contact = Contact(clock)
        self._health = Health(families, 2 * options.sync_period, clock, self._contact.doubts)
        self._server = HttpServer(clock)
        self._programmed = {family: Programmed() for family in families}
        self._statistics: dict[Family, Statistics] = {}
        self._ports = {
            family: HealthPorts(self._server, self._health, post_event) for family in families
        }
        self.services = ServicePages(
            options=options,
            programmed=self._programmed,
            ports=self._ports,
            problems=problems,
            health=self._health,
            contact=self._contact,
            connections=connections,
            tally=self._tally,
        )
        metrics_pages = MetricsPages(options, self._tally, self._read_statistics, self.services)
        health_pages = HealthPages(self._health, self._tally)
        sites = [
            Site("health", config.healthz_bind_address, health_pages),
            Site("metrics", config.metrics_bind_address, metrics_pages),
        ]
        retries = [ports.retry for ports in self._ports.values()]
        self._serving = Serving(self._server, sites, retries, clock)
        if path := os.environ.get(SOCKET_VARIABLE):
            self._serving.bind_unix(Path(path), health_pages)

    def stand_by(self) -> None:
        """Another instance has the node's rules and ports, until `bind` is called."""
        self._health.is_standing_by = True

    def bind(self) -> None:
        """Call once, before any sync. Raises OSError only under `bindAddressHardFail`."""
        self._health.begin()
        self._serving.bind(hard_fail=self._options.config.bind_address_hard_fail)

    def serve(self) -> NoReturn:
        while True:
            self.poll(1)

    def poll(self, seconds: float) -> None:
        self._serving.poll(seconds)

    def close(self) -> None:
        self._server.shut_down()

    def set_node_eligible(self, is_eligible: bool) -> None:
        self._health.is_node_eligible = is_eligible

    def count_changes(self, *, services: int = 0, slices: int = 0) -> None:
        for metric in (catalog.SERVICE_CHANGES, catalog.SERVICES_PENDING):
            self._tally.add(metric, services)
        for metric in (catalog.SLICE_CHANGES, catalog.SLICES_PENDING):
            self._tally.add(metric, slices)

    def change_queued(self) -> None:
        """A sync is owed, and the health timer runs."""
        self._health.change_queued()
        for family in self._programmed:
            self._tally.set(catalog.LAST_QUEUED, time.time(), family)

    def changes_taken(self) -> None:
        """The loop has taken what was queued. Every family then owes a report of its sync."""
        self._health.changes_taken()
        self._tally.set(catalog.SERVICES_PENDING, 0)
        self._tally.set(catalog.SLICES_PENDING, 0)

    def sync_succeeded(
        self,
        plan: Plan,
        changed: Collection[Key],
        *,
        seconds: float,
        is_full: bool,
        trigger_times: Iterable[str] = (),
        problems: Collection[Problem] = (),
        statistics: Statistics = dict,
    ) -> None:
        """`changed` names every Service that changed since the family's last successful sync."""
        family, now = plan.node.family, time.time()
        programmed = self._programmed[family]
        programmed.sync_succeeded(plan, changed, problems)
        self._tally.set(catalog.REFUSED_SERVICES, len(programmed.refused), family)
        full = sum(each.event == AFFINITY_FULL for each in problems)
        self._tally.set(catalog.FULL_AFFINITY, full, family)
        self._health.sync_succeeded(family, len(programmed.refused), programmed.served)
        self._ports[family].update(plan, changed, self._health_check_addresses(plan.node))
        self._time_sync(family, seconds, is_full)
        self._tally.set(catalog.LAST_SYNC, now, family)
        for policy, count in programmed.without_local_endpoints.items():
            self._tally.set(catalog.NO_LOCAL_ENDPOINTS, count, family, policy)
        for triggered in map(_timestamp, trigger_times):
            if triggered > self._started_at:
                self._tally.observe(catalog.PROGRAMMING, max(now - triggered, 0), family)
        self._statistics[family] = statistics

    def sync_failed(
        self,
        plan: Plan,
        error: Exception,
        *,
        seconds: float,
        is_full: bool,
        statistics: Statistics | None = None,
    ) -> None:
        family = plan.node.family
        if statistics:
            self._statistics[family] = statistics
        self._programmed[family].sync_failed(plan, str(error))
        self._health.sync_failed(family)
        self._time_sync(family, seconds, is_full)
        for metric in (catalog.NFTABLES_FAILURES, catalog.RESTORE_FAILURES):
            self._tally.add(metric, 1, family)
        self._tally.add(catalog.PARTIAL_FAILURES, not is_full, family)

    def count_repair(self, family: Family) -> None:
        self._tally.add(catalog.REPAIRS, 1, family)

    def relay_listening(self, family: Family, ports: int, failures: int) -> None:
        self._tally.set(catalog.RELAY_LISTENERS, ports, family)
        self._tally.add(catalog.RELAY_FAILURES, failures, family)

    def conntrack_pass(self, family: Family, seconds: float, deleted: int) -> None:
        self._tally.observe(catalog.CONNTRACK_PASS, seconds, family)
        self._tally.add(catalog.CONNTRACK_DELETED, deleted, family)

    def conntrack_busy(self, family: Family, is_busy: bool) -> None:
        self._tally.set(catalog.CONNTRACK_BUSY, int(is_busy), family)

    def api_request(self, method: str, host: str, code: int | None, seconds: float) -> None:
        """`code` is None if no reply came."""
        self._tally.add(catalog.API_REQUESTS, 1, str(code or "<error>"), host, method)
        self._tally.observe(catalog.API_LATENCY, seconds, host, method)

    def api_contact(self, kind: str, failure: str) -> None:
        """A watch has had a sign of life, or else has met that failure."""
        self._contact.note(kind, failure)

    def _time_sync(self, family: Family, seconds: float, is_full: bool) -> None:
        for metric in (catalog.SYNC, catalog.FULL_SYNC if is_full else catalog.PARTIAL_SYNC):
            self._tally.observe(metric, seconds, family)

    def _read_statistics(self) -> None:
        self.services.count_connections()
        self._tally.set(catalog.LOST_LOG_LINES, lost_log_lines())
        for kind, age in self._contact.ages().items():
            self._tally.set(catalog.API_CONTACT_AGE, age, kind)
        for family, statistics in list(self._statistics.items()):
            for (name, *labels), value in statistics().items():
                # A figure without labels is the whole node's, and both families give the same.
                if metric := self._tally.metrics.get(f"kubeproxy_{name}"):
                    self._tally.set(metric, value, *(family, *labels)[: len(metric.labels)])

    def _health_check_addresses(self, node: NodePlan) -> tuple[Address, ...]:
        # IPVS lists the node's addresses even when nothing narrows them; a socket needn't.
        settings = self._options.settings
        is_narrowed = settings.node_ports_on_primary or settings.node_port_cidrs
        if node.node_port_addresses is None or not is_narrowed:
            return (bytes(node.family.address_size),)
        return node.node_port_addresses


def _timestamp(text: str) -> float:
    """0 for an annotation that is not a time."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):  # Windows raises the last for ancient times.
        return 0
