"""Keeps one family's rules equal to its plan: what is owed to the kernel, and when."""

import logging
import math
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from proxy.backends.api import Backend
from proxy.cluster.backoff import Backoff
from proxy.cluster.objects import Key
from proxy.plan.model import Plan

log = logging.getLogger(__name__)

FULL_SYNC_SECONDS = 3600
DRIFT_CHECK_SECONDS = 0.5
# Repairs this close together suggest a fight with another program, which haste won't win.
_RECURRING_SECONDS = 60
_LONGEST_REPAIR_DELAY = 30


class SyncResult(Struct, frozen=True, kw_only=True):
    plan: Plan
    is_full: bool
    error: OSError | None = None
    # The Services whose plan changed since the last successful sync.
    changed: Collection[Key] = ()
    # A full sync found other rules in the kernel than the plan's.
    differed: bool = False
    # It found them after a sign that another program had been at work.
    is_repair: bool = False
    statistics: Mapping[tuple[str, str], int] = {}


class FamilySync:
    def __init__(
        self, backend: Backend, plan: Plan, retry_seconds: float, clock: Callable[[], float]
    ) -> None:
        self._backend = backend
        self._plan = plan
        self.has_synced = False
        self._retry_seconds = retry_seconds
        self._clock = clock
        self._owed: set[Key] = set()
        # Until a `reconcile` succeeds, the backend may be asked for nothing else.
        self._knows_kernel = False
        self._full_sync_at = -math.inf
        self._drift_check_at = math.inf
        self._suspects_drift = False
        self._repair_backoff = Backoff(first=0.125, longest=_LONGEST_REPAIR_DELAY)
        self._next_repair_at = -math.inf

    @property
    def due_at(self) -> float:
        """When `poll` next has something to do."""
        return min(self._full_sync_at, self._drift_check_at)

    @property
    def is_in_step(self) -> bool:
        """Whether the kernel holds what it was last given, as far as is known."""
        return self._knows_kernel and not self._suspects_drift

    def poll(self) -> bool:
        """Look for drift if it is time to. True if a sync is due although the plan is the same."""
        if self._clock() >= self._drift_check_at:
            self._check_for_drift()
        return self._is_full_sync_due()

    def sync(self, changed: Collection[Key]) -> SyncResult:
        self._owed.update(changed)
        is_full = not self.is_in_step or self._is_full_sync_due()
        try:
            differed = self._write(is_full)
            statistics = self._backend.statistics()
        except OSError as error:
            # Changes are most often refused because the rules were altered, and reading them
            # again mends that. When that fails too, the cause needs time.
            self._lose_track(retry_in=self._retry_seconds if is_full else 0)
            return SyncResult(plan=self._plan, is_full=is_full, error=error)
        is_repair = differed and self._suspects_drift
        if is_repair:
            self._delay_next_repair()
        owed, self._owed = self._owed, set()
        if is_full:
            self._regain_track()
        return SyncResult(
            plan=self._plan,
            is_full=is_full,
            changed=owed,
            differed=differed,
            is_repair=is_repair,
            statistics=statistics,
        )

    def tidy(self) -> None:
        if self._knows_kernel:
            try:
                self._backend.tidy()
            except OSError as error:
                self._stumble("Failed to tidy up", error)

    def _is_full_sync_due(self) -> bool:
        return self._clock() >= self._full_sync_at

    def _write(self, is_full: bool) -> bool:
        if is_full:
            return self._backend.reconcile(self._plan)
        self._backend.apply(self._plan, self._owed)
        return False

    def _check_for_drift(self) -> None:
        try:
            self._suspects_drift = self._backend.has_drifted()
        except OSError as error:
            self._stumble("Failed to check the rules", error)
            return
        if self._suspects_drift:
            self._drift_check_at = math.inf
            self._full_sync_at = min(self._full_sync_at, self._next_repair_at)
        else:
            self._drift_check_at = self._clock() + DRIFT_CHECK_SECONDS

    def _delay_next_repair(self) -> None:
        now = self._clock()
        if now - self._next_repair_at > _RECURRING_SECONDS:
            self._repair_backoff.reset()
        self._next_repair_at = now + self._repair_backoff.next_delay()

    def _stumble(self, message: str, error: OSError) -> None:
        log.error(message, extra={"ipFamily": self._plan.node.family, "err": str(error)})
        self._lose_track(retry_in=self._retry_seconds)

    def _lose_track(self, retry_in: float) -> None:
        self._knows_kernel = False
        self._drift_check_at = math.inf
        self._full_sync_at = self._clock() + retry_in

    def _regain_track(self) -> None:
        self.has_synced = self._knows_kernel = True
        self._suspects_drift = False
        self._drift_check_at = self._clock() + DRIFT_CHECK_SECONDS
        self._full_sync_at = self._clock() + FULL_SYNC_SECONDS
