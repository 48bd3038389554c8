"""Tells logs, Events, health, metrics and the conntrack reconciler what the loop has done."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from proxy.cluster.events import Event, EventRecorder
from proxy.cluster.objects import Changes, Key
from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon.family_sync import SyncResult
from proxy.net import Family
from proxy.plan.problems import Problem
from proxy.status.status import Status

if TYPE_CHECKING:
    from proxy.daemon.relay import Relay

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        status: Status,
        events: EventRecorder,
        flows: Mapping[Family, FlowReconciler],
        relays: Mapping[Family, "Relay"] = {},
    ) -> None:
        self._status = status
        self._events = events
        self._flows = flows
        self._relays = relays
        # By family, when each slice that is not yet in the kernel was changed.
        self._trigger_times: dict[str, dict[Key, str]] = {each: {} for each in status.families}
        self._reported: dict[Family, set[Problem]] = {}

    def taken(self, changes: Changes) -> None:
        for key, each in changes.slices.items():
            time = each.metadata.annotations.trigger_time if each else None
            if each and time and each.address_type in self._trigger_times:
                self._trigger_times[each.address_type][key] = time

    def found(self, problem: Problem) -> None:
        fields = {"kind": problem.kind, "object": problem.key, "field": problem.field}
        log.warning("Skipping part of an object", extra={**fields, "err": problem.message})
        if problem.event:
            note = f"{problem.field}: {problem.message}"
            self._events.record(Event(problem.kind, problem.key, problem.event, "Sync", note))

    def synced(self, result: SyncResult, seconds: float) -> None:
        plan, is_full = result.plan, result.is_full
        family = plan.node.family
        fields = {"ipFamily": family, "fullSync": is_full, "elapsed": round(seconds, 6)}
        if result.error:
            log.error("Sync failed", extra={**fields, "err": result.error})
            self._status.sync_failed(
                plan, result.error, seconds=seconds, is_full=is_full, statistics=result.statistics
            )
            return
        # Flows that began while a rule was missing went astray, whichever Service it was.
        if family in self._flows:
            self._flows[family].note(plan, result.changed, recheck_all=result.differed)
            self._flows[family].inherit(result.udp_frontends)
        if family in self._relays:
            self._relays[family].note(plan, result.changed)
        for problem in sorted(set(result.problems) - self._reported.get(family, set())):
            self.found(problem)
        self._reported[family] = set(result.problems)
        trigger_times, self._trigger_times[family] = self._trigger_times[family], {}
        self._status.sync_succeeded(
            plan,
            result.changed,
            seconds=seconds,
            is_full=is_full,
            trigger_times=trigger_times.values(),
            problems=result.problems,
            statistics=result.statistics,
        )
        if result.is_repair:
            self._status.count_repair(family)
            log.warning("Repaired rules that another program had changed", extra=fields)
        log.log(logging.INFO - 2, "Synced", extra={**fields, "changed": len(result.changed)})
