"""Repeats rounds within a budget of CPU time, and serves what the latest has found."""

import gc
import math
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from proxy.status.http import NOT_FOUND, Request, Response
from simulator.check.finding import Severity
from simulator.check.outputs import FORMATS
from simulator.check.report import Report
from simulator.check.suppression import Suppression
from simulator.doctor import takeover
from simulator.doctor.diagnosis import Diagnosis
from simulator.inputs.wording import printable
from simulator.model.cluster import InputError

_PREFIX = "kubeproxy_doctor_"
# Longer than every wait of a round together, and than a program that `collect` runs may take.
_STUCK_SECONDS = 1800


def cpu_seconds() -> float:
    """Of this process, and of the programs that it has run."""
    return sum(os.times()[:4])


class Watcher(Collector):
    def __init__(
        self,
        examine: Callable[[], Diagnosis],
        suppression: Suppression,
        interval: float,
        budget: float,
        clock: Callable[[], float] = time.monotonic,
        cpu: Callable[[], float] = cpu_seconds,
    ) -> None:
        """`budget` is in cores."""
        self._examine, self._suppression = examine, suppression
        self._interval, self._budget = interval, budget
        self._clock, self._cpu = clock, cpu
        self._latest: tuple[Diagnosis, Report] | None = None
        self._rounds = Counter(done=0, failed=0)
        self._busy_since = math.inf
        self._cpu_paid = 0.0
        self._figures = dict.fromkeys(_FIGURES, 0.0) | {"round_period_seconds": interval}

    def run_round(self, publish: Callable[[Report], None]) -> float:
        """Returns the seconds to wait. It publishes a report if its findings are new."""
        started = self._busy_since = self._clock()
        try:
            self._take(self._examine(), publish)
        except (InputError, OSError) as error:
            # Old findings would pass for present ones.
            self._latest = None
            self._rounds["failed"] += 1
            print(printable(f"kube-proxy-sim: {error}"), file=sys.stderr, flush=True)
        gc.collect()
        self._busy_since, duration = math.inf, self._clock() - started
        # That includes following the API and answering scrapes, since the round before.
        spent = self._cpu() - self._cpu_paid
        self._cpu_paid += spent
        period = max(self._interval, spent / self._budget, duration)
        self._figures |= {
            "round_duration_seconds": duration,
            "round_cpu_seconds": spent,
            "round_period_seconds": period,
        }
        return period - duration

    def _take(self, diagnosis: Diagnosis, publish: Callable[[Report], None]) -> None:
        report = diagnosis.report(self._suppression)
        if self._latest is None or self._latest[1].findings != report.findings:
            publish(report)
        self._latest = diagnosis, report
        is_done = all(each.cause.code != "api-unreachable" for each in diagnosis.faults)
        self._rounds["done" if is_done else "failed"] += 1
        if is_done:
            self._figures["last_round_timestamp_seconds"] = time.time()

    def page(self, request: Request, tells_report: bool) -> Response:
        if request.path == "/metrics":
            return Response(200, generate_latest(self), CONTENT_TYPE_LATEST)
        if request.path == "/healthz":
            return _verdict(self._clock() - self._busy_since < _STUCK_SECONDS, "a round is stuck")
        if request.path == "/readyz":
            return _verdict(self._rounds.total() > 0, "the first round has not ended")
        if request.path != "/report":
            return NOT_FOUND
        if not tells_report:
            return Response(403, b"the report names rules, so it is served only on loopback\n")
        if not (latest := self._latest):
            return _verdict(False, "there is no report of the present state")
        return Response(200, FORMATS["json"](latest[1]).encode(), "application/json")

    def collect(self) -> Iterator[Metric]:
        rounds = CounterMetricFamily(f"{_PREFIX}rounds", "Rounds that ended.", labels=["result"])
        for result, count in self._rounds.items():
            rounds.add_metric([result], count)
        yield rounds
        for name, value in self._figures.items():
            yield GaugeMetricFamily(_PREFIX + name, _FIGURES[name], value)
        if latest := self._latest:
            yield from _findings(*latest)
        yield from ProcessCollector(registry=None).collect()


_FIGURES = {
    "last_round_timestamp_seconds": "When the rules were last compared with the API's objects.",
    "round_duration_seconds": "How long the latest round took.",
    "round_cpu_seconds": "The CPU time of the latest round, and of the pause before it.",
    "round_period_seconds": "From the latest round to the next, within the CPU budget.",
}


def _verdict(is_good: bool, complaint: str) -> Response:
    return Response(200, b"ok\n") if is_good else Response(503, f"{complaint}\n".encode())


def _findings(diagnosis: Diagnosis, report: Report) -> Iterator[Metric]:
    by_code = Counter((each.code, each.severity.value) for each in report.findings)
    yield _gauge("findings", "Findings of the latest round.", ("code", "severity"), by_code)
    totals = Counter(each.severity for each in report.findings)
    by_severity = {(each.value,): totals[each] for each in Severity}
    yield _gauge("findings_by_severity", "All of those.", ("severity",), by_severity)
    services, codes = defaultdict(set), {each.code for each in report.findings}
    for fault in diagnosis.faults:
        if fault.service and fault.cause.code in codes:
            services[fault.cause.code].add(fault.service)
    affected = {(code,): len(keys) for code, keys in services.items()}
    yield _gauge("affected_services", "Services that findings bear on.", ("code",), affected)
    proxy = {(diagnosis.proxy.implementation, diagnosis.mode): 1}
    yield _gauge("proxy_info", "The node's proxy.", ("implementation", "mode"), proxy)
    if diagnosis.judged:
        spots = {each.spot for each in diagnosis.faults if each.cause.code == takeover.CODE}
        changes = {(): len(spots - {None})}
        yield _gauge("takeover_changes", "Frontends that kube-proxy-py would alter.", (), changes)
        yield _gauge("services", "Services judged.", (), {(): diagnosis.judged["Service"]})


def _gauge(name: str, text: str, labels: tuple[str, ...], values: Mapping[Any, int]) -> Metric:
    gauge = GaugeMetricFamily(_PREFIX + name, text, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
