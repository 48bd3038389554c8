"""Keeps a total of each Service port's connections, from the kernel's counts for its frontends.

The kernel's counts can restart, and a frontend can pass to another Service. So each scrape adds
what is new since the last to the frontend's present owner, and no total ever falls.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from proxy.backends.api import Counts
from proxy.cluster.objects import Key
from proxy.net import Address, Family, Transport
from proxy.plan.model import ServicePlan

log = logging.getLogger(__name__)

MAX_SERIES = 50_000

# A Service, and a port's name, or its number if it has none.
_Port: TypeAlias = tuple[Key, str]


class Connections:
    """For the thread that serves metrics."""

    def __init__(self, read: Callable[[Family], Counts], families: Iterable[Family]) -> None:
        """The totals start from zero, whatever an earlier run left in the kernel."""
        self.unlisted = 0
        self._read = read
        self._seen = {family: read(family) for family in families}
        self._latest = dict(self._seen)
        self._totals: Counter[tuple[_Port, str]] = Counter()

    def series(
        self, services: Mapping[Family, Iterable[ServicePlan]]
    ) -> dict[tuple[str, ...], int]:
        """By namespace, Service, port and outcome."""
        owners = {family: _owners(each) for family, each in services.items()}
        living = {port for each in owners.values() for port in each.values()}
        self._totals = Counter({each: n for each, n in self._totals.items() if each[0] in living})
        for family, seen in self._seen.items():
            if (counts := self._read_quietly(family)) is None:
                continue
            for counted, count in counts.items():
                before = seen.get(counted, 0)
                if count != before and (owner := owners[family].get(counted[:-1])):
                    self._add((owner, counted[-1]), count - before if count > before else count)
            # One reading may miss an element, which must not then be counted afresh. One that two
            # have missed has expired, and its next count starts from zero.
            self._seen[family] = {**self._latest[family], **counts}
            self._latest[family] = counts
        return {
            (*key.split("/", 1), port, outcome): total
            for ((key, port), outcome), total in self._totals.items()
        }

    def _read_quietly(self, family: Family) -> Counts | None:
        """What a failed reading misses, the next one finds."""
        try:
            return self._read(family)
        except OSError as error:
            log.error("Failed to read the counts of connections", extra={"err": error})
            return None

    def _add(self, series: tuple[_Port, str], count: int) -> None:
        if series in self._totals or len(self._totals) < MAX_SERIES:
            self._totals[series] += count
        else:
            self.unlisted += count


def _owners(services: Iterable[ServicePlan]) -> dict[tuple[Address | None, Transport, int], _Port]:
    return {
        (frontend.address, port.protocol, frontend.port): (
            service.key,
            port.name or str(port.frontends[0].port),
        )
        for service in services
        for port in service.ports
        for frontend in port.frontends
    }
