"""The metrics' present values, as plain numbers.

prometheus_client takes 60 ms to import, so it is left to the first scrape and kept off the way
to the first sync.
"""

import threading
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import product
from typing import TypeAlias

from proxy.net import Family
from proxy.status.catalog import LAST_QUEUED, LAST_SYNC, Metric, metrics_of

# By label values. A histogram has a count for each bucket and for +Inf, then the sum.
Series: TypeAlias = dict[tuple[str, ...], list[float]]


class Tally:
    """Thread-safe. A metric that the mode lacks is ignored."""

    def __init__(self, mode: str, families: Iterable[Family]) -> None:
        self.metrics = metrics_of(mode)
        self._lock = threading.Lock()
        self._series: dict[Metric, Series] = {metric: {} for metric in self.metrics.values()}
        known: dict[str, list[str]] = {
            "ip_family": list(families),
            "traffic_policy": ["internal", "external"],
            "code": ["200", "503"],
        }
        # Starting at zero lets `rate` see the first rise, but a time of zero would be false.
        for metric in self._series.keys() - {LAST_SYNC, LAST_QUEUED}:
            for labels in product(*(known.get(name, ()) for name in metric.labels)):
                self._cells(metric, labels)

    def add(self, metric: Metric, amount: float, *labels: str) -> None:
        with self._lock:
            self._cells(metric, labels)[0] += amount

    def set(self, metric: Metric, value: float, *labels: str) -> None:
        with self._lock:
            self._cells(metric, labels)[0] = value

    def replace(self, metric: Metric, values: Mapping[tuple[str, ...], float]) -> None:
        """Give a counter or gauge these series, and no others."""
        series = {labels: [value] for labels, value in values.items()}
        with self._lock:
            self._series[metric] = series

    def observe(self, metric: Metric, value: float, *labels: str) -> None:
        with self._lock:
            cells = self._cells(metric, labels)
            cells[bisect_left(metric.buckets, value)] += 1
            cells[-1] += value

    def snapshot(self) -> dict[Metric, Series]:
        with self._lock:
            return {
                metric: {labels: list(cells) for labels, cells in series.items()}
                for metric, series in self._series.items()
            }

    def _cells(self, metric: Metric, labels: tuple[str, ...]) -> list[float]:
        series = self._series.get(metric, {})
        if labels not in series:
            series[labels] = [0] * (len(metric.buckets) + 2 if metric.kind == "histogram" else 1)
        return series[labels]
