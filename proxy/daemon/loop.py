"""The sync loop: news from the cluster in, each family's rules out, at the right times."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from proxy.backends.api import Mode
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, Key
from proxy.daemon.audit import Reading
from proxy.daemon.family_sync import FamilySync, SyncResult
from proxy.daemon.host import with_host_addresses
from proxy.daemon.pending import News, Pending
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.pace import Pace
from proxy.plan.planner import Planner
from proxy.plan.problems import Problem
from proxy.settings import Settings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_SYNC_SHARE = 0.1


class Periods(Struct, frozen=True):
    sync: float = 30
    min_sync: float = 1
    # The operator set no `min_sync`, so it is only the longest that a costly sync may earn.
    is_paced: bool = False

    def pace(self) -> Pace:
        shortest = 0 if self.is_paced else self.min_sync
        return Pace(share=_SYNC_SHARE, shortest_rest=shortest, longest_rest=self.min_sync)

    @property
    def retry(self) -> float:
        return min(self.sync, max(self.min_sync, _RETRY_SECONDS))


class Observer(Protocol):
    """Hears, on the loop's thread, what the loop does."""

    def taken(self, changes: Changes) -> None: ...

    def found(self, problem: Problem) -> None: ...

    def synced(self, result: SyncResult, seconds: float) -> None: ...


class SyncLoop:
    """Starts no thread and never waits, but in `wait`. A test can call `step` as time passes."""

    def __init__(
        self,
        *,
        kernel: Kernel,
        mode: Mode,
        settings: Settings,
        node: NodeFacts,
        planner: Planner,
        pending: Pending,
        observer: Observer,
        periods: Periods,
        read_aside: Callable[[Reading], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.repairs = 0
        self._kernel = kernel
        self._node = node
        self._planner = planner
        self._pending = pending
        self._observer = observer
        self._periods = periods
        self._clock = clock
        rehearse = partial(mode.rehearse, kernel) if mode.rehearse else None
        self._families = {
            family: FamilySync(
                mode.create(kernel, family, settings),
                plan,
                periods.retry,
                clock,
                read_aside,
                rehearse,
            )
            for family, plan in planner.plans.items()
        }
        self._has_started = False
        self._pace = periods.pace()
        self._chores_at = -math.inf

    @property
    def has_synced(self) -> bool:
        """Whether every family has been programmed at least once."""
        return all(family.has_synced for family in self._families.values())

    def step(self) -> None:
        """Do whatever is due."""
        # With only part of the cluster known, a sync would remove the rules for the rest.
        self._has_started |= self._pending.is_ready
        if not self._has_started:
            return
        started = self._clock()
        node = self._do_chores() if started >= self._chores_at else self._node
        has_news = self._pending.is_ready and started >= self._pace.due_at
        changed, altered = self._replan(has_news, node)
        planning_seconds = self._clock() - started
        for name, family in self._families.items():
            # An empty sync is free, unless it must be full, and tells health that nothing is owed.
            if name in altered or (has_news and family.knows_kernel):
                self._report(partial(family.sync, changed[name]), planning_seconds)
        # News that altered no rule cost nothing, so the next needn't wait.
        if has_news and altered:
            self._pace.spend(self._clock() - started, self._clock())
        for family in self._families.values():
            if passed := family.audit():
                self._observer.synced(*passed)
            if family.poll():
                self._report(family.sync_fully)

    def due_at(self) -> float:
        """When `step` next has something to do, if no news comes first."""
        times = [self._pace.due_at] if self._pending.is_ready else []
        if self._has_started:
            times += [self._chores_at, *(family.due_at for family in self._families.values())]
        return min(times, default=math.inf)

    def wait(self) -> None:
        now = self._clock()
        due_at = min(self.due_at(), now + self._periods.sync)
        if now < self._pace.due_at:
            time.sleep(max(min(due_at, self._pace.due_at) - now, 0))
        else:
            self._pending.wait(max(due_at - now, 0))

    def _do_chores(self) -> NodeFacts:
        self._chores_at = self._clock() + self._periods.sync
        for family in self._families.values():
            if family.tidy():
                self._report(partial(family.sync, ()))
        try:
            return with_host_addresses(self._node, self._kernel)
        except OSError as error:
            log.error("Failed to read the host's addresses", extra={"err": error})
            return self._node

    def _replan(
        self, has_news: bool, node: NodeFacts
    ) -> tuple[dict[Family, list[Key]], set[Family]]:
        """The Services that changed in each family, and the families that changed in any way."""
        plans = self._planner.plans
        before = {family: plan.node for family, plan in plans.items()}
        # No name here holds the news, so that the plans can reuse the Service objects' memory.
        self._take_in(self._pending.take() if has_news else News(Changes()), node)
        update = self._planner.replan()
        for problem in update.new_problems:
            self._observer.found(problem)
        altered = {
            family
            for family, plan in plans.items()
            if update.changed[family] or plan.node != before[family]
        }
        return update.changed, altered

    def _take_in(self, news: News, node: NodeFacts) -> None:
        self._node = replace(node, zone=news.node.zone, ips=news.node.ips) if news.node else node
        self._observer.taken(news.changes)
        self._planner.take_in(news.changes, self._node)

    def _report(self, sync: Callable[[], SyncResult], planning_seconds: float = 0) -> None:
        started = self._clock()
        result = sync()
        self.repairs += result.is_repair
        self._observer.synced(result, planning_seconds + self._clock() - started)
