"""Whether the rules are keeping up with the cluster: `/healthz`, `/livez` and `/readyz`."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import json

from proxy.net import Family
from proxy.status.http import Response

# Go's zero time, which upstream reports before any sync.
_NEVER = "0001-01-01T00:00:00Z"


class Health:
    """A family is unhealthy once its oldest unapplied change has waited `patience` seconds."""

    def __init__(
        self,
        families: Iterable[Family],
        patience: float,
        clock: Callable[[], float],
        doubts: Callable[[], list[str]] = list,
    ) -> None:
        """`doubts` says why what we know of the cluster may not be current."""
        self.is_node_eligible = False
        self.is_standing_by = False
        self._doubts = doubts
        self._patience = patience
        self._clock = clock
        self._lock = threading.Lock()
        # Kept apart, so that a sync can't vouch for a change that arrived while it ran.
        self._queued_since = math.inf
        self._owed_since = dict.fromkeys(sorted(families), math.inf)
        self._synced_at_ns: dict[Family, int] = {}
        # Of each family's Services, how many the kernel refuses, and how many it serves.
        self._counts = dict.fromkeys(self._owed_since, (0, 0))

    def begin(self) -> None:
        """The first sync is owed from now. What waited before was another instance's to sync."""
        with self._lock:
            self._queued_since = self._clock()
            self.is_standing_by = False

    def change_queued(self) -> None:
        with self._lock:
            self._queued_since = min(self._queued_since, self._clock())

    def changes_taken(self) -> None:
        with self._lock:
            for family, since in self._owed_since.items():
                self._owed_since[family] = min(since, self._queued_since)
            self._queued_since = math.inf

    def sync_succeeded(self, family: Family, refused: int = 0, served: int = 0) -> None:
        with self._lock:
            self._counts[family] = refused, served
            self._owed_since[family] = math.inf
            self._synced_at_ns[family] = time.time_ns()

    def sync_failed(self, family: Family) -> None:
        with self._lock:
            self._owed_since[family] = min(self._owed_since[family], self._clock())

    @property
    def is_healthy(self) -> bool:
        return all(self._verdicts().values())

    def livez(self) -> Response:
        return self._reply({})

    def healthz(self) -> Response:
        return self._reply({"nodeEligible": self.is_node_eligible})

    def readyz(self) -> Response:
        if self.is_standing_by:
            # A surge rollout stops the old instance only once this one is ready.
            faults = self._doubts()
            lines = faults or ["standing by, and able to take over"]
        else:
            # One Service must not hold up a rollout, but a release that serves few must.
            faults = self._missing_rules() + self._refusals(of_most=True)
            caveats = self._refusals(of_most=False) + self._doubts()
            lines = (faults or ["the rules are in place"]) + caveats
        return Response(503 if faults else 200, ("\n".join(lines) + "\n").encode())

    def backlog_seconds(self, family: Family) -> float:
        """How long the family's oldest unapplied change has waited."""
        with self._lock:
            return max(self._clock() - min(self._owed_since[family], self._queued_since), 0)

    def _missing_rules(self) -> list[str]:
        return [
            f"the {family} rules are {'behind' if family in self._synced_at_ns else 'not written'}"
            for family, is_healthy in self._verdicts().items()
            if not (is_healthy and family in self._synced_at_ns)
        ]

    def _refusals(self, of_most: bool) -> list[str]:
        return [
            f"the kernel refuses {refused} of {refused + served} {family} Services"
            for family, (refused, served) in self._counts.items()
            if refused and (refused > served) == of_most
        ]

    def _verdicts(self) -> dict[Family, bool]:
        return {
            family: self.is_standing_by or self.backlog_seconds(family) < self._patience
            for family in self._owed_since
        }

    def _reply(self, eligibility: dict[str, bool]) -> Response:
        now, verdicts, synced = time.time_ns(), self._verdicts(), dict(self._synced_at_ns)
        is_healthy = all(verdicts.values())
        is_ok = is_healthy and all(eligibility.values())
        body: dict[str, Any] = {
            "lastUpdated": _format_time(now if is_ok else max(synced.values(), default=None)),
            "currentTime": _format_time(now),
            **eligibility,
            "healthy": is_healthy,
        }
        status = {
            family: {"lastUpdated": _format_time(synced.get(family)), "healthy": verdict}
            for family, verdict in verdicts.items()
            if family in synced or not verdict
        }
        if status:
            body["status"] = status
        return Response(200 if is_ok else 503, json.encode(body), "application/json")


def _format_time(nanoseconds: int | None) -> str:
    if nanoseconds is None:
        return _NEVER
    seconds, fraction = divmod(nanoseconds, 10**9)
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}{f'.{fraction:09}'.rstrip('0').rstrip('.')}Z"
