"""Finds the Services whose rules the kernel won't take, so that the others can do without them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from random import Random

from proxy.cluster.objects import Key
from proxy.plan.model import Plan, PortPlan, ServicePlan
from proxy.plan.problems import RULES_REFUSED, Problem

# If so many Services of one kind are each refused, the rest of that kind aren't tried. A kernel
# that lacks a module refuses thousands, and the others would wait for every trial.
_SAMPLE_SIZE = 8


class Refusals:
    def __init__(self, plan: Plan, rehearse: Callable[[Plan], None] | None) -> None:
        self.problems: dict[Key, Problem] = {}
        self._plan = plan
        self._rehearse = rehearse
        self._random = Random(0)
        self._last_trial_failed = False

    def accepted(self) -> Plan:
        """The plan without the refused Services."""
        if not self.problems:
            return self._plan
        services = dict(self._plan.services)
        for key in self.problems:
            services.pop(key, None)
        return Plan(self._plan.node, services)

    def search(self, changed: Collection[Key] = ()) -> set[Key]:
        """After a failed sync. Returns the Services that are newly refused.

        Those that have `changed` are tried first, since the kernel has taken the others before.
        """
        keys = self.accepted().services
        found = dict(self._culprits([key for key in keys if key in changed]))
        found = found or dict(self._culprits([key for key in keys if key not in changed]))
        self.problems |= found
        return set(found)

    def retry(self, keys: Iterable[Key]) -> set[Key]:
        """Try again those of these that were refused, and return the ones that no longer are."""
        if self._last_trial_failed:
            # It may have stopped before removing its rules, which any trial that succeeds does.
            self._error_of(())
        retried = self.problems.keys() & keys
        if not retried or self._error_of(()):
            return set()
        for key in retried:
            del self.problems[key]
        self.problems |= self._culprits(sorted(retried & self._plan.services.keys()))
        return retried - self.problems.keys()

    def _culprits(self, keys: list[Key]) -> Iterator[tuple[Key, Problem]]:
        if not keys or self._rehearse is None or self._error_of(()):
            return
        kinds = defaultdict(list)
        for key in keys:
            kinds[_kind(self._plan.services[key])].append(key)
        for alike in kinds.values():
            for key, reason in self._search_kind(alike):
                message = f"the kernel {reason}, so this node has no {self._plan.node.family} rules"
                yield key, Problem("Service", key, "spec", f"{message} for it", RULES_REFUSED)

    def _search_kind(self, keys: list[Key]) -> Iterator[tuple[Key, str]]:
        if not (error := self._error_of(keys)):
            return
        if len(keys) > _SAMPLE_SIZE and all(map(self._refuses, self._sample(keys))):
            reason = f"refused the rules of {_SAMPLE_SIZE} out of {_SAMPLE_SIZE} such Services"
            yield from ((key, f"{reason} ({error})") for key in keys)
        else:
            yield from self._bisect(keys)

    def _bisect(self, keys: list[Key]) -> Iterator[tuple[Key, str]]:
        """Given Services that fail together."""
        if len(keys) == 1:
            if error := self._refuses_again(keys[0]):
                yield keys[0], f"refused this Service's rules ({error})"
            return
        for half in (keys[: len(keys) // 2], keys[len(keys) // 2 :]):
            if self._error_of(half):
                yield from self._bisect(half)

    def _sample(self, keys: list[Key]) -> list[Key]:
        return self._random.sample(keys, _SAMPLE_SIZE)

    def _refuses(self, key: Key) -> str:
        return self._error_of([key]) and self._refuses_again(key)

    def _refuses_again(self, key: Key) -> str:
        """A passing shortage fails whatever is tried, so a trial of no Service must succeed."""
        return "" if self._error_of(()) else self._error_of([key])

    def _error_of(self, keys: Collection[Key]) -> str:
        try:
            if self._rehearse:
                services = {key: self._plan.services[key] for key in keys}
                self._rehearse(Plan(self._plan.node, services))
        except OSError as error:
            self._last_trial_failed = True
            return error.strerror or str(error)
        self._last_trial_failed = False
        return ""


def _kind(service: ServicePlan) -> Hashable:
    """Services of one kind need the same things of the kernel."""
    return bool(service.affinity_seconds), frozenset(
        (_needs(port), frontend.kind, frontend.routes, bool(frontend.allowed_sources))
        for port in service.ports
        for frontend in port.frontends
    )


def _needs(port: PortPlan) -> Hashable:
    draws = len(port.cluster_pool) > 1, len(port.local_pool) > 1
    spreads = [each and bool(each.runs) for each in (port.cluster_spread, port.local_spread)]
    return port.protocol, bool(port.ranges), port.closes_connections, *draws, *spreads
