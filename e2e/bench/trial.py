"""One proxy's turn on a fresh node: its start, some changes, and a spell of churn."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import msgspec
from msgspec import Struct

from e2e.bench import loads
from e2e.bench.knocker import Knocker
from e2e.bench.loads import NODE, Frontend, Workload
from e2e.bench.meter import Meter, machine_cpu_seconds, wait_for_quiet
from e2e.lab.api import key_of
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import Lab
from e2e.lab.objects import small_cluster
from e2e.lab.waiting import scaled
from proxy.cluster.objects import Node
from proxy.net import parse_address
from simulator.cluster import Cluster, Document, Pod

CLIENT = Pod("default/client", NODE, tuple(map(parse_address, ("10.200.0.2", "fd00:10:244::2"))))
# Both proxies' default.
_MIN_SYNC_SECONDS = 1
_CHANGES_PER_SECOND = 100
_LATENCY_ROUNDS = 5
_KNOCKS_PER_ROUND = 2000
# Enough to find one endpoint among a Service's several.
_KNOCKS_PER_ENDPOINT = 4
# Polling slows as a wait grows, so it adds about half a percent and leaves the cores free.
_POLLS_PER_WAIT = 200


class Limits(Struct, frozen=True, kw_only=True):
    starts: int
    start_budget_seconds: float
    changes: int
    churn_seconds: float
    cap_seconds: float


class CappedError(Exception):
    """The measure of this name had not ended when its time was up."""


class Trial:
    def __init__(self, control_plane: ControlPlane, workload: Workload, limits: Limits) -> None:
        self.samples: defaultdict[str, list[float]] = defaultdict(list)
        self._control_plane = control_plane
        self._api = control_plane.api
        self._workload = workload
        self._limits = limits
        self._random = random.Random(0)

    def run(self, program: str, mode: str, only_start: bool) -> None:
        with ExitStack() as self._stack:
            lab = self._stack.enter_context(closing(Lab(self._control_plane, one_node())))
            servers = {c.family: lab.network.add_range(NODE, c) for c in loads.ENDPOINT_RANGES}
            knocker = Knocker(lab.network.pods[CLIENT.key], servers)
            self._knocker = self._stack.enter_context(closing(knocker))
            # The kernel may still be taking the last node's rules apart.
            wait_for_quiet(machine_cpu_seconds, patience=10)
            self._start(lab, program, mode)
            if not only_start:
                for _ in range(_LATENCY_ROUNDS):
                    self._measure_latency()
                self._measure_changes()
                self._measure_churn()
                self._measure_memory()

    def _start(self, lab: Lab, program: str, mode: str) -> None:
        frontends = self._random.sample(self._workload.frontends, len(self._workload.frontends))
        flags = [f"--{each}-min-sync-period={_MIN_SYNC_SECONDS}s" for each in ("iptables", "ipvs")]
        started = finished = time.monotonic()
        self._proxy = lab.start_proxy(NODE, program, mode, flags)
        self._meter = self._stack.enter_context(closing(Meter(self._proxy.pid)))
        # Every frontend is tried. The time is that of the last one that had to be waited for.
        for frontend in frontends:
            if not self._knocker.knock(frontend) and not self._knocker.knock(frontend):
                self._poll("start_s", started, lambda: self._knocker.knock(frontend))  # noqa: B023
                finished = time.monotonic()
        self.samples["start_s"].append(finished - started)
        self._rest()
        self.samples["start_cpu_s"].append(self._meter.cpu_seconds())

    def _measure_latency(self) -> None:
        knocks = round(_KNOCKS_PER_ROUND / scaled(1))
        microseconds = [
            self._knocker.last_nanoseconds / 1000
            for frontend, _ in self._random.choices(self._workload.plain, k=knocks)
            if self._knocker.knock(frontend)
        ]
        percentiles = statistics.quantiles(microseconds, n=100)
        self.samples["first_packet_p50_us"].append(percentiles[49])
        self.samples["first_packet_p99_us"].append(percentiles[98])

    def _measure_changes(self) -> None:
        for number in range(self._limits.changes):
            frontend, document = self._random.choice(self._workload.plain)
            self._rest()
            with self._timing("replace_endpoint_ms", frontend, self._replace_endpoint(document)):
                self._api.apply(document)
            self._scale_up(*self._random.choice(self._workload.plain))
            self._add_service(self._workload.load.services + number)

    def _replace_endpoint(self, document: Document) -> list[Document]:
        document["endpoints"] = [*document["endpoints"][1:], self._workload.new_endpoint()]
        return [document["endpoints"][-1]]

    def _scale_up(self, frontend: Frontend, document: Document) -> None:
        added = [self._workload.new_endpoint()]
        self._rest()
        with self._timing("scale_ms", frontend, added):
            self._api.apply(document | {"endpoints": document["endpoints"] + added})
        self._stack.callback(self._api.apply, document)

    def _add_service(self, number: int) -> None:
        service = self._workload.service(number)
        (frontend,) = loads.frontends_of(service)
        (document,) = self._workload.slices(service, self._workload.load.endpoints)
        self._api.apply(document)
        self._rest()
        with self._timing("add_service_ms", frontend, document["endpoints"]):
            self._api.request("POST", "/api/v1/namespaces/default/services", service)
            for each in (service, document):
                self._stack.callback(self._api.delete, each["kind"], key_of(each))

    def _measure_churn(self) -> None:
        count = int(self._limits.churn_seconds * _CHANGES_PER_SECOND)
        if not count:
            return
        self._rest()
        started, cpu_before = time.monotonic(), self._meter.cpu_seconds()
        for number in range(count):
            time.sleep(max(started + number / _CHANGES_PER_SECOND - time.monotonic(), 0))
            frontend, document = self._random.choice(self._workload.plain)
            newest = self._replace_endpoint(document)
            self._api.apply(document)
        seconds = time.monotonic() - started
        self.samples["churn_cpu_cores"].append((self._meter.cpu_seconds() - cpu_before) / seconds)
        self.samples["churn_changes_per_s"].append(count / seconds)
        # A backlog would show as a long wait for the last change.
        with self._timing("churn_lag_ms", frontend, newest):
            pass

    def _measure_memory(self) -> None:
        self.samples["own_memory_mb"].append(self._meter.own_peak_megabytes())
        self.samples["memory_mb"].append(self._meter.peak_megabytes())

    @contextmanager
    def _timing(self, name: str, frontend: Frontend, endpoints: list[Document]) -> Iterator[None]:
        """From the start of the block until a connection arrives at one of the endpoints."""
        wanted = {endpoint["addresses"][0] for endpoint in endpoints}
        knocks = range(_KNOCKS_PER_ENDPOINT * self._workload.load.endpoints)

        def has_arrived() -> bool:
            arrivals = iter(lambda: self._knocker.knock(frontend), None)
            return any(address in wanted for _, address in zip(knocks, arrivals, strict=False))

        started = time.monotonic()
        yield
        self._poll(name, started, has_arrived)
        self.samples[name].append(1000 * (time.monotonic() - started))

    def _poll(self, name: str, started: float, condition: Callable[[], object]) -> None:
        while not condition():
            waited = time.monotonic() - started
            if not self._proxy.running:
                raise RuntimeError(f"{self._proxy.name} exited:\n{self._proxy.log[-3000:]}")
            if waited > self._limits.cap_seconds:
                print(f"{self._proxy.name} was stopped at the cap:\n{self._proxy.log[-1000:]}")
                # The API server will have dropped a connection that was idle for so long.
                self._api.close()
                raise CappedError(name)
            time.sleep(waited / _POLLS_PER_WAIT)

    def _rest(self) -> None:
        """Let the proxy finish, and its minimum period pass, so that the next change is alone."""
        wait_for_quiet(self._meter.cpu_seconds, self._limits.cap_seconds)
        time.sleep(_MIN_SYNC_SECONDS)


def one_node() -> Cluster:
    cluster = small_cluster(nodes=1, pods_per_node=0)
    cidrs = list(map(str, loads.POD_CIDRS))
    document = cluster.documents["Node", NODE]
    document["spec"] = {"podCIDR": cidrs[0], "podCIDRs": cidrs}
    cluster.nodes[NODE] = msgspec.convert(document, Node)
    cluster.pods[CLIENT.key] = CLIENT
    cluster.pod_cidrs = loads.POD_CIDRS
    return cluster
