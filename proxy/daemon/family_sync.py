"""Keeps one family's rules equal to its plan: what is owed to the kernel, and when."""

import errno
import logging
import math
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from proxy.backends.api import Backend, Piecemeal
from proxy.cluster.backoff import Backoff
from proxy.cluster.objects import Key
from proxy.daemon.audit import Audit, Finding, Reading
from proxy.daemon.refusals import Refusals
from proxy.plan.health_checks import with_fewer_ready
from proxy.plan.model import Place, Plan, ServicePlan
from proxy.plan.problems import Problem

log = logging.getLogger(__name__)

AUDIT_SECONDS = 3600
AUDIT_POLL_SECONDS = 0.125
_DRIFT_CHECK_SECONDS = 0.5
# Repairs this close together suggest a fight with another program, which haste won't win.
_RECURRING_SECONDS = 60
_LONGEST_REPAIR_DELAY = 30
# A program that floods the kernel's notifications raises false alarms without end. After each,
# the next full sync waits this many times as long as that one took.
_REST_AFTER_FALSE_ALARM = 3
# Likewise for trying refused Services again, which may be refused for their very size.
_REST_AFTER_RETRY = 100


class SyncResult(Struct, frozen=True, kw_only=True):
    # Without the Services that the kernel refuses. Health checks count only what it reaches.
    plan: Plan
    is_full: bool
    error: OSError | None = None
    # The Services whose plan changed since the last successful sync.
    changed: Collection[Key] = ()
    # A full sync found other rules in the kernel than the plan's.
    differed: bool = False
    # They were another program's doing.
    is_repair: bool = False
    # Those refusals, and whatever else the kernel shows to be going wrong for a Service.
    problems: Collection[Problem] = ()
    # The UDP frontends of the rules that a full sync found.
    udp_frontends: Collection[Place] = ()
    statistics: Callable[[], Mapping[tuple[str, ...], int]] = dict


class FamilySync:
    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        retry_seconds: float,
        clock: Callable[[], float],
        read_aside: Callable[[Reading], None],
        rehearse: Callable[[Plan], None] | None = None,
    ) -> None:
        self.has_synced = False
        # Until a `reconcile` succeeds, the backend may be asked for nothing else.
        self.knows_kernel = False
        self._backend = backend
        self._piecemeal = backend if isinstance(backend, Piecemeal) else None
        self._plan = plan
        self._refusals = Refusals(plan, rehearse)
        self._retry_refused_at = -math.inf
        self._troubles: list[Problem] = []
        self._lowered: dict[Key, ServicePlan] = {}
        self._retry_seconds = retry_seconds
        self._clock = clock
        self._read_aside = read_aside
        self._owed: set[Key] = set()
        self._audit: Audit | None = None
        self._audit_at = math.inf
        self._full_sync_at = -math.inf
        self._drift_check_at = math.inf
        self._suspects_drift = False
        self._repair_backoff = Backoff(first=0.125, longest=_LONGEST_REPAIR_DELAY)
        self._next_repair_at = -math.inf

    @property
    def due_at(self) -> float:
        """When `audit` or `poll` next has something to do."""
        return min(self._audit_at, self._full_sync_at, self._drift_check_at)

    def audit(self) -> tuple[SyncResult, float] | None:
        """Carry the hourly audit on. One that passes counts as a full sync, of so many seconds."""
        now = self._clock()
        if now < self._audit_at:
            return None
        audit = self._audit = self._audit or Audit(
            self._backend, self._refusals.accepted, self._read_aside, now
        )
        match audit.advance(now):
            case Finding.NOT_YET:
                self._audit_at = now + AUDIT_POLL_SECONDS
            case Finding.IN_DOUBT:
                self._schedule_audit(math.inf)
                self._full_sync_at = now
            case Finding.INTACT:
                self._schedule_audit(AUDIT_SECONDS)
                return self._succeed(is_full=True), audit.seconds
        return None

    def poll(self) -> bool:
        """Look for drift if it is time to. True if `sync_fully` is due."""
        if self._clock() >= self._drift_check_at:
            self._check_for_drift()
        return self._clock() >= self._full_sync_at

    def sync(self, changed: Collection[Key]) -> SyncResult:
        self._owed.update(changed)
        self._refusals.retry(changed)
        if not self.knows_kernel:
            return self.sync_fully()
        try:
            self._backend.apply(self._refusals.accepted(), self._owed)
        except OSError as error:
            # Most often the rules were altered since the last check, and reading them mends that.
            self._suspects_drift |= error.errno == errno.ENOENT
            self._lose_track(retry_in=0)
            return self._fail(error, is_full=False)
        return self._succeed(is_full=False)

    def sync_fully(self) -> SyncResult:
        started = self._clock()
        try:
            differed = self._reconcile()
        except OSError as error:
            self._lose_track(retry_in=self._retry_seconds)
            return self._fail(error, is_full=True)
        # At first, or after a failure, a difference is to be expected.
        is_repair = differed and (self.knows_kernel or self._suspects_drift)
        if is_repair:
            self._delay_next_repair()
        elif self._suspects_drift:
            now = self._clock()
            self._next_repair_at = now + _REST_AFTER_FALSE_ALARM * (now - started)
        self._regain_track()
        return self._succeed(is_full=True, differed=differed, is_repair=is_repair)

    def tidy(self) -> bool:
        """True if it found something that a `sync` should write or report."""
        if not self.knows_kernel:
            return False
        before = self._troubles
        try:
            self._troubles = self._backend.tidy()
        except OSError as error:
            self._stumble("Failed to tidy up", error)
            return False
        if (started := self._clock()) >= self._retry_refused_at:
            self._owed |= self._refusals.retry(list(self._refusals.problems))
            self._retry_refused_at = started + _REST_AFTER_RETRY * (self._clock() - started)
        return bool(self._owed) or self._troubles != before

    def _reconcile(self) -> bool:
        try:
            return self._backend.reconcile(self._refusals.accepted())
        except OSError:
            if not (refused := self._refusals.search(self._owed)):
                raise
        self._owed |= refused
        return self._backend.reconcile(self._refusals.accepted())

    def _fail(self, error: OSError, is_full: bool) -> SyncResult:
        # Its frames hold all that the sync built, and lead to the caller, who holds the result.
        # The collector counts no bytes, so it would let gigabytes of such cycles pile up.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        statistics = self._backend.statistics
        return SyncResult(plan=self._plan, is_full=is_full, error=error, statistics=statistics)

    def _succeed(
        self, is_full: bool, differed: bool = False, is_repair: bool = False
    ) -> SyncResult:
        owed, self._owed = self._owed, set()
        plan = self._refusals.accepted()
        if self._piecemeal:
            self._troubles = self._piecemeal.left_out()
            lowered = with_fewer_ready(plan, self._piecemeal.unreached())
            owed.update(key for key, _ in lowered.items() ^ self._lowered.items())
            self._lowered = lowered
            plan = Plan(plan.node, plan.services | lowered) if lowered else plan
        return SyncResult(
            plan=plan,
            is_full=is_full,
            changed=owed,
            differed=differed,
            is_repair=is_repair,
            problems=[*self._refusals.problems.values(), *self._troubles],
            udp_frontends=self._backend.take_udp_frontends(),
            statistics=self._backend.statistics,
        )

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
            self._drift_check_at = self._clock() + _DRIFT_CHECK_SECONDS

    def _delay_next_repair(self) -> None:
        now = self._clock()
        if now - self._next_repair_at > _RECURRING_SECONDS:
            self._repair_backoff.reset()
        self._next_repair_at = now + self._repair_backoff.next_delay()

    def _stumble(self, message: str, error: OSError) -> None:
        log.error(message, extra={"ipFamily": self._plan.node.family, "err": str(error)})
        self._lose_track(retry_in=self._retry_seconds)

    def _lose_track(self, retry_in: float) -> None:
        self.knows_kernel = False
        self._drift_check_at = math.inf
        self._full_sync_at = self._clock() + retry_in
        self._schedule_audit(math.inf)

    def _regain_track(self) -> None:
        self.has_synced = self.knows_kernel = True
        self._suspects_drift = False
        self._drift_check_at = self._clock() + _DRIFT_CHECK_SECONDS
        self._full_sync_at = math.inf
        self._schedule_audit(AUDIT_SECONDS)

    def _schedule_audit(self, seconds: float) -> None:
        if self._audit:
            self._audit.abandon()
        self._audit, self._audit_at = None, self._clock() + seconds
