"""Tells logs, Events, health, metrics and the conntrack reconciler what the loop has done."""

import logging

from proxy.cluster.events import EventRecorder
from proxy.cluster.objects import Changes
from proxy.daemon.family_sync import SyncResult
from proxy.plan.model import Problem

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, events: EventRecorder) -> None:
        self._events = events

    def taken(self, changes: Changes) -> None:
        pass

    def found(self, problem: Problem) -> None:
        fields = {"kind": problem.kind, "object": problem.key, "field": problem.field}
        log.warning("Skipping part of an object", extra={**fields, "err": problem.message})

    def synced(self, result: SyncResult, seconds: float) -> None:
        if result.error:
            log.error("Sync failed", extra={"err": result.error})
