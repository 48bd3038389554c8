"""One proxy's turn on a fresh node: its start, some changes, and a spell of churn."""

import os
import random
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from msgspec import Struct

from e2e.bench import guarded, loads
from e2e.bench.loads import NODE, Frontend, Workload
from e2e.bench.meter import Meter, children, wait_for_quiet, wait_for_quiet_machine
from e2e.bench.node import FreshNode
from e2e.bench.results import Measure, Samples
from e2e.bench.stopwatch import Stopwatch
from e2e.lab.api import key_of
from e2e.lab.lab import PROGRAMS
from e2e.lab.process import Process
from proxy.net import format_address
from simulator.model.cluster import Document

# Upstream's default. Ours is given it too, except where the default settings are measured.
_MIN_SYNC_SECONDS = 1
_FLAGS = [f"--{each}-min-sync-period={_MIN_SYNC_SECONDS}s" for each in ("iptables", "ipvs")]
_CHANGES_PER_SECOND = 100
_MS_PER_SECOND = 1000
# Enough to find one endpoint among a Service's several.
_KNOCKS_PER_ENDPOINT = 4
# Polling slows as a wait grows, so it adds about half a percent and leaves the cores free.
_POLLS_PER_WAIT = 200
# Where it shares its core with the proxy, it rests this many times as long as it worked.
_REST_ON_ONE_CORE = 3
# A knock that is dropped delays the next by this much, which is then the error of a timing.
_BRISK_KNOCK_SECONDS = 0.0001
_REPORTING_SECONDS = 0.1
_ROLLOUT_SECONDS = 0.2
_SCRAPES = _GUARDED_ROUNDS = 5
_AUDITING_PROXY = (sys.executable, "-m", "e2e.bench.auditing")
_FLOOR = (sys.executable, "-m", "e2e.bench.floor")


class Limits(Struct, frozen=True, kw_only=True):
    starts: int
    start_budget_seconds: float
    changes: int
    change_budget_seconds: float
    churn_seconds: float
    cap_seconds: float
    # Leaves out churn, audits, counters, the guarded Service and first packets.
    is_brief: bool = False


class _CappedError(Exception):
    """A measure had not ended when its time was up."""

    def __init__(self, name: str, bound: float) -> None:
        self.bounds = {name: Measure.of([bound], is_bound=True)}


class Trial:
    def __init__(
        self, node: FreshNode, workload: Workload, limits: Limits, samples: Samples
    ) -> None:
        """It adds to `samples`."""
        self._lab = node.lab
        self._api = node.lab.api
        self._knocker = node.knocker
        self._workload = workload
        self._limits = limits
        self._samples = samples
        self._random = random.Random(0)

    def run(self, program: str, mode: str, only_start: bool = False) -> dict[str, Measure]:
        """Returns the measure that reached the cap, if one did, as a bound."""
        start = partial(self._measure_start, program, mode)
        if only_start:
            return self._run_steps([start])
        if self._limits.is_brief:
            return self._run_steps([start, self._measure_changes, self._measure_memory])
        rest = [self._measure_churn, self._measure_memory, self._measure_guarded]
        return self._run_steps([start, self._measure_changes, *rest])

    def run_floor(self) -> dict[str, Measure]:
        """The same, for a bare watcher that follows the replacements in one Service."""
        return self._run_steps([self._measure_floor])

    def run_with_audits(self, mode: str) -> dict[str, Measure]:
        """The same, for changes that meet our proxy in its hourly audit."""
        return self._run_steps([partial(self._measure_changes_in_audits, mode)])

    def run_with_counters(self, mode: str) -> dict[str, Measure]:
        """The same, for our proxy with no minimum period set, and with `--service-metrics`."""
        return self._run_steps([partial(self._measure_unpaced_and_counting, mode)])

    def _run_steps(self, steps: list[Callable[[], None]]) -> dict[str, Measure]:
        with ExitStack() as self._stack:
            # The kernel may still be taking the last node's rules apart.
            wait_for_quiet_machine()
            try:
                for step in steps:
                    step()
            except _CappedError as capped:
                return capped.bounds
        return {}

    def _measure_start(self, program: str, mode: str) -> None:
        seconds = self._start("start_s", lambda: self._lab.start_proxy(NODE, program, mode, _FLAGS))
        self._samples["start_s"].append(seconds)
        self._rest()
        self._samples["start_cpu_s"].append(self._meter.cpu_seconds())
        self._samples["start_memory_mb"].append(self._meter.peak_megabytes())

    def _start(self, name: str, launch: Callable[[], Process], *only: Frontend) -> float:
        """Returns the seconds until every frontend had answered."""
        frontends = list(only or self._workload.frontends)
        self._random.shuffle(frontends)
        started = finished = time.monotonic()
        self._proxy = launch()
        self._stack.callback(self._end_proxy)
        self._meter = self._stack.enter_context(closing(Meter(self._proxy.pid)))
        # Every frontend is tried. The time is that of the last one that had to be waited for.
        for frontend in frontends:
            if not self._knocker.knock(frontend) and not self._knocker.knock(frontend):
                self._poll(name, started, lambda: self._knocker.knock(frontend))  # noqa: B023
                finished = time.monotonic()
        print(f"{self._proxy.name} answered after {finished - started:.2f} s", flush=True)
        self._stopwatch = self._stack.enter_context(closing(Stopwatch(self._lab.nodes[NODE])))
        return finished - started

    def _end_proxy(self) -> None:
        """With its `nft` or `iptables-restore`, which might go on for minutes."""
        helpers = list(children(self._proxy.pid))
        self._proxy.kill()
        for pid in helpers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _measure_changes(self) -> None:
        for number in self._turns_to_change():
            self._rest()
            self._time_replacement("replace_endpoint_ms", self._workload.changeable)
            self._time_scaling(*self._random.choice(self._workload.changeable))
            self._time_addition(self._workload.load.services + number)
            self._time_unusual_changes()

    def _time_unusual_changes(self) -> None:
        unusual = self._workload.unusual
        if "udp" in unusual:
            self._rest()
            self._time_replacement("replace_udp_ms", unusual["udp"])
        if "affinity" in unusual:
            self._time_unpinning(*self._random.choice(unusual["affinity"]))
        if "huge" in unusual:
            self._time_new_slice(*self._random.choice(unusual["huge"]))

    def _measure_floor(self) -> None:
        frontend, document = self._random.choice(self._workload.changeable)
        coming = [self._workload.new_endpoint() for _ in range(self._limits.changes)]
        command = [*_FLOOR, str(self._lab.control_plane.certificate)]
        command += [format_address(frontend.address), "--pool", *_addresses(document["endpoints"])]
        command += ["--coming", *_addresses(coming)]
        self._start("start_s", partial(self._lab.start, NODE, command, "the floor"), frontend)
        for number in self._turns_to_change():
            self._rest()
            document["endpoints"] = [*document["endpoints"][1:], coming[number]]
            self._time_slice("replace_endpoint_ms", frontend, document, [coming[number]])

    def _turns_to_change(self) -> Iterator[int]:
        deadline = time.monotonic() + self._limits.change_budget_seconds
        for number in range(self._limits.changes):
            yield number
            if time.monotonic() > deadline:
                break

    def _measure_changes_in_audits(self, mode: str) -> None:
        command = [*_AUDITING_PROXY, *self._lab.proxy_flags(NODE, mode), *_FLAGS, "--v=2"]
        launch = partial(self._lab.start, NODE, command, f"our auditing {mode} proxy")
        self._start("auditing_start_s", launch)
        for _ in self._turns_to_change():
            # By chance, so that changes meet every part of an audit.
            time.sleep(_MIN_SYNC_SECONDS + _REPORTING_SECONDS + self._random.random())
            self._time_replacement("replace_in_audit_ms", self._workload.changeable)
        self._samples["audit_s"] += _audit_seconds(self._proxy.log)
        self._samples["memory_in_audit_mb"].append(self._meter.peak_megabytes())

    def _measure_unpaced_and_counting(self, mode: str) -> None:
        flags = [each for each in self._lab.proxy_flags(NODE, mode) if "min-sync" not in each]
        command = [*PROGRAMS["ours"], *flags, *["--service-metrics"] * (mode == "nftables")]
        self._start("counting_start_s", partial(self._lab.start, NODE, command, "our proxy"))
        self._rest()
        for _ in self._turns_to_change():
            time.sleep(_ROLLOUT_SECONDS)
            self._time_replacement("replace_in_rollout_ms", self._workload.changeable)
        for _ in range(_SCRAPES):
            started = time.monotonic()
            self._lab.http_get(NODE, 10249, "/metrics")
            self._samples["scrape_s"].append(time.monotonic() - started)

    def _measure_guarded(self) -> None:
        """It comes last, since it would add to the peak of memory."""
        service, document = guarded.guarded_balancer(self._workload)
        self._api.apply(document)
        self._stack.callback(self._api.delete, document["kind"], key_of(document))
        with self._cpu_until_idle("guarded_add_cpu_s"):
            self._api.apply(service)
            self._poll(
                "guarded_add_s", time.monotonic(), lambda: self._knocker.knock(guarded.FRONTEND)
            )
        plain = self._workload.changeable[0][0]
        for _ in range(_GUARDED_ROUNDS):
            spans = [[self._span(each) for each in (guarded.FRONTEND, plain)] for _ in range(200)]
            theirs, usual = map(statistics.median, zip(*spans, strict=True))
            self._samples["guarded_over_plain"].append(theirs / usual)
        with self._cpu_until_idle("guarded_delete_cpu_s"):
            self._api.delete(service["kind"], key_of(service))

    def _span(self, frontend: Frontend) -> int:
        self._knocker.knock(frontend)
        return self._knocker.ended_at - self._knocker.started_at

    @contextmanager
    def _cpu_until_idle(self, name: str) -> Iterator[None]:
        self._rest()
        before = self._meter.cpu_seconds()
        yield
        self._rest()
        self._samples[name].append(self._meter.cpu_seconds() - before)

    def _replace_endpoint(self, document: Document) -> list[Document]:
        document["endpoints"] = [*document["endpoints"][1:], self._workload.new_endpoint()]
        return [document["endpoints"][-1]]

    def _time_replacement(self, name: str, among: list[tuple[Frontend, Document]]) -> None:
        frontend, document = self._random.choice(among)
        self._time_slice(name, frontend, document, self._replace_endpoint(document))

    def _time_unpinning(self, frontend: Frontend, document: Document) -> None:
        """Replaces the endpoint that the client is pinned to, so any other shows the change."""
        self._rest()
        pinned = self._proxy.wait_until(partial(self._knocker.knock, frontend), "a pin")
        others = [each for each in document["endpoints"] if pinned not in each["addresses"]]
        document["endpoints"] = [*others, self._workload.new_endpoint()]
        self._time_slice("replace_pinned_ms", frontend, document, document["endpoints"])

    def _time_new_slice(self, frontend: Frontend, document: Document) -> None:
        """Replaces a whole slice: knocks would take far longer to find one endpoint in 1,000."""
        document["endpoints"] = [self._workload.new_endpoint() for _ in document["endpoints"]]
        self._rest()
        self._time_slice("replace_100_of_1000_ms", frontend, document, document["endpoints"])

    def _time_scaling(self, frontend: Frontend, document: Document) -> None:
        added = [self._workload.new_endpoint()]
        self._rest()
        with ExitStack() as undo:
            undo.callback(self._api.apply, document)
            scaled_up = document | {"endpoints": document["endpoints"] + added}
            self._time_slice("scale_ms", frontend, scaled_up, added)

    def _time_addition(self, number: int) -> None:
        service = self._workload.service(number)
        (frontend,) = loads.frontends_of(service)
        (document,) = self._workload.slices(service, self._workload.load.endpoints)
        self._api.apply(document)
        # That write came hard on another, so its sync may begin only as the first rest ends.
        self._rest()
        self._rest()

        def create() -> None:
            self._api.request("POST", "/api/v1/namespaces/default/services", service)
            for each in (service, document):
                self._stack.callback(self._api.delete, each["kind"], key_of(each))

        self._time_change("add_service_ms", create, frontend, document["endpoints"])

    def _measure_churn(self) -> None:
        count = int(self._limits.churn_seconds * _CHANGES_PER_SECOND)
        if not count:
            return
        self._rest()
        started, cpu_before = time.monotonic(), self._meter.cpu_seconds()
        for number in range(count):
            time.sleep(max(started + number / _CHANGES_PER_SECOND - time.monotonic(), 0))
            frontend, document = self._random.choice(self._workload.changeable)
            newest = self._replace_endpoint(document)
            self._api.apply(document)
        seconds = time.monotonic() - started
        self._samples["churn_cpu_cores"].append((self._meter.cpu_seconds() - cpu_before) / seconds)
        self._samples["churn_changes_per_s"].append(count / seconds)
        # A backlog would show as a long wait for the last change.
        ended = time.monotonic()
        self._await_arrival("churn_lag_ms", frontend, newest)
        self._samples["churn_lag_ms"].append(_MS_PER_SECOND * (time.monotonic() - ended))

    def _measure_memory(self) -> None:
        self._samples["own_memory_mb"].append(self._meter.own_peak_megabytes())
        self._samples["memory_mb"].append(self._meter.peak_megabytes())

    def _time_slice(
        self, name: str, frontend: Frontend, document: Document, endpoints: list[Document]
    ) -> None:
        self._time_change(name, partial(self._api.apply, document), frontend, endpoints)

    def _time_change(
        self, name: str, write: Callable[[], None], frontend: Frontend, endpoints: list[Document]
    ) -> None:
        """Until a connection reaches one of those endpoints."""
        arrive = partial(self._await_arrival, name, frontend, endpoints)
        for measure, milliseconds in self._stopwatch.time(name, write, arrive).items():
            self._samples[measure].append(milliseconds)

    def _await_arrival(self, name: str, frontend: Frontend, endpoints: list[Document]) -> None:
        wanted = set(_addresses(endpoints))
        knocks = range(_KNOCKS_PER_ENDPOINT * self._workload.load.endpoints)

        def has_arrived() -> bool:
            arrivals = iter(lambda: self._knocker.knock(frontend, _BRISK_KNOCK_SECONDS), None)
            return any(address in wanted for _, address in zip(knocks, arrivals, strict=False))

        self._poll(name, time.monotonic(), has_arrived, _MS_PER_SECOND)

    def _poll(
        self, name: str, started: float, condition: Callable[[], object], units_per_second: int = 1
    ) -> None:
        while True:
            asked_at = time.monotonic()
            if condition():
                return
            waited = time.monotonic() - started
            if not self._proxy.running:
                raise RuntimeError(f"{self._proxy.name} exited:\n{self._proxy.log[-3000:]}")
            if waited > self._limits.cap_seconds:
                print(f"{self._proxy.name} was stopped at the cap:\n{self._proxy.log[-1000:]}")
                # The API server will have dropped a connection that was idle for so long.
                self._api.close()
                raise _CappedError(name, self._limits.cap_seconds * units_per_second)
            owed = _REST_ON_ONE_CORE * (time.monotonic() - asked_at) if os.cpu_count() == 1 else 0
            time.sleep(max(waited / _POLLS_PER_WAIT, owed))

    def _rest(self) -> None:
        """Let the proxy finish, and its minimum period pass, so that the next change is alone."""
        wait_for_quiet(self._meter.cpu_seconds, self._limits.cap_seconds)
        time.sleep(_MIN_SYNC_SECONDS)


def _addresses(endpoints: list[Document]) -> list[str]:
    return [each["addresses"][0] for each in endpoints]


def _audit_seconds(log: str) -> list[float]:
    """No packet shows an audit, so these alone come from the log."""
    found = re.findall(r'"The audit passed" ipFamily="IPv4" elapsed=([\d.e-]+)', log)
    return list(map(float, found))
