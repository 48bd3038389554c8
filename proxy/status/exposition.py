"""Renders the metrics for Prometheus. Slow to import, so the first scrape imports it."""

import platform
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as MetricFamily
from prometheus_client.registry import Collector

from proxy import __version__
from proxy.config.gates import is_enabled, known_gates
from proxy.status.catalog import Metric
from proxy.status.http import Response
from proxy.status.tally import Series, Tally

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROCESS = ProcessCollector(registry=None)


def metrics_page(tally: Tally, gates: Mapping[str, bool]) -> Response:
    own = (_family(metric, series) for metric, series in tally.snapshot().items() if series)
    return _page([*own, *_PROCESS.collect(), *_about(gates)])


def slis_page(pings: int) -> Response:
    """The results of the metrics address's own /healthz, whose one check always passes."""
    check = GaugeMetricFamily("kubernetes_healthcheck", "1: it passed.", labels=["name", "type"])
    total = CounterMetricFamily(
        "kubernetes_healthchecks_total", "Checks run.", labels=["name", "status", "type"]
    )
    if pings:
        check.add_metric(["ping", "healthz"], 1)
        total.add_metric(["ping", "success", "healthz"], pings)
    started = [each for each in _PROCESS.collect() if each.name == "process_start_time_seconds"]
    return _page([check, total, *started])


class _Collected(Collector):
    def __init__(self, families: list[MetricFamily]) -> None:
        self._families = families

    def collect(self) -> Iterable[MetricFamily]:
        return self._families


def _page(families: list[MetricFamily]) -> Response:
    return Response(200, generate_latest(_Collected(families)), _CONTENT_TYPE)


def _family(metric: Metric, series: Series) -> MetricFamily:
    if metric.kind != "histogram":
        kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
        plain = kind(metric.name, metric.help, labels=metric.labels)
        for labels, (value,) in series.items():
            plain.add_metric(labels, value)
        return plain
    histogram = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    # Spelled as Go does, "1" and not "1.0": to Prometheus 2 those are different labels.
    bounds = [*(f"{bound:g}" for bound in metric.buckets), "+Inf"]
    for labels, (*counts, total) in series.items():
        histogram.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
    return histogram


def _about(gates: Mapping[str, bool]) -> Iterator[MetricFamily]:
    build = {
        "major": "1",
        "minor": "34",
        "git_version": f"v1.34.3+kube-proxy-py.{__version__}",
        "compiler": f"{platform.python_implementation()} {platform.python_version()}",
        "platform": f"{sys.platform}/{platform.machine()}",
    }
    info = GaugeMetricFamily(
        "kubernetes_build_info", "The kube-proxy release that is followed.", labels=list(build)
    )
    info.add_metric(list(build.values()), 1)
    yield info
    enabled = GaugeMetricFamily(
        "kubernetes_feature_enabled", "Each feature gate's value.", labels=["name", "stage"]
    )
    for name, gate in known_gates().items():
        enabled.add_metric(
            [name, "" if gate.stage == "GA" else gate.stage], is_enabled(name, gates)
        )
    yield enabled
    yield GaugeMetricFamily("process_threads", "Python threads.", threading.active_count())
