"""The lab as a test bed for scenario files."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from e2e import sandbox
from e2e.lab.lab import Lab
from e2e.lab.probing import Flow
from e2e.lab.zones import TELL_ZONE, confirm_zones
from proxy.net import Transport
from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome, Probe
from simulator.scenarios.script import ProxyOptions

# Connections to each expected endpoint. One round shows up an unexpected endpoint nearly always,
# and all the rounds together miss an expected one about once in e^30 times.
_ROUND = 10
_MOST_ROUNDS = 3
# Connections that measure shares, each to within ten points.
_SAMPLE = 900
_METRICS_PORT = 10249
_SERIES = re.compile(r"^kubeproxy_service_connections_total\{(.*)\} (\S+)$", re.MULTILINE)
_BUSY = re.compile(r"^kubeproxy_conntrack_reconciler_busy\{.*\} (\S+)$", re.MULTILINE)


class LabBed:
    """Making one starts a proxy on each node of the lab."""

    def __init__(self, lab: Lab, program: str, mode: str, options: ProxyOptions) -> None:
        self.lab = lab
        self._program = program
        self._mode = mode
        self._flows: dict[Probe, Flow] = {}
        self.restart_proxies(options)

    def update(self, cluster: Cluster) -> None:
        self.lab.update(cluster)
        self._settle()

    def restart_proxies(self, options: ProxyOptions) -> None:
        for proxy in self.lab.proxies.values():
            proxy.stop()
        is_upstream = self._program == "upstream"
        flags = [*self._flags(options), *([TELL_ZONE] if is_upstream else [])]
        for node in self.lab.nodes:
            self.lab.start_proxy(node, self._program, self._mode, flags)
        self._settle()
        if is_upstream:
            confirm_zones(self.lab)

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def send(self, probe: Probe) -> Outcome:
        if probe.sender.port is None:
            return self.lab.send(probe)
        if probe not in self._flows:
            self._flows[probe] = self.lab.flow(probe)
        outcome = self._flows[probe].ask()
        if probe.protocol is Transport.TCP and not outcome.destination:
            self._flows.pop(probe).close()
        return outcome

    def weigh(self, probe: Probe) -> tuple[list[Outcome], int]:
        seen = Counter(self.lab.send_all([probe] * _SAMPLE))
        return [replace(each, probability=n / _SAMPLE) for each, n in seen.items()], _SAMPLE

    def counts(self) -> Counter[tuple[str, ...]]:
        counts: Counter[tuple[str, ...]] = Counter()
        for node in self.lab.proxies:
            for text, value in _SERIES.findall(
                self.lab.http_get(node, _METRICS_PORT, "/metrics")[2]
            ):
                labels = dict(re.findall(r'(\w+)="(.*?)"', text))
                names = "namespace", "service", "port", "outcome"
                counts[tuple(labels[name] for name in names)] += int(float(value))
        return counts

    def explore(self, probes: Sequence[tuple[Probe, int]]) -> list[list[Outcome]]:
        seen: list[set[Outcome]] = [set() for _ in probes]
        for _ in range(_MOST_ROUNDS):
            turns = [
                (probe, outcomes)
                for (probe, endpoints), outcomes in zip(probes, seen, strict=True)
                if len(outcomes) < endpoints
                for _ in range(_ROUND * endpoints)
            ]
            endings = self.lab.send_all(probe for probe, _ in turns)
            for (_, outcomes), ending in zip(turns, endings, strict=True):
                outcomes.add(ending)
        return [list(outcomes) for outcomes in seen]

    def close(self) -> None:
        for flow in self._flows.values():
            flow.close()

    def _settle(self) -> None:
        self.lab.settle()
        if self._flows:
            # Stale flows are cleared after the rules are live, and upstream doesn't announce it.
            for node, proxy in self.lab.proxies.items():
                proxy.wait_until_idle()
                if self._program == "ours":  # It also looks idle while it asks the API server.
                    proxy.wait_until(partial(self._has_cleared_flows, node), "flows to be cleared")

    def _has_cleared_flows(self, node: str) -> bool:
        return set(_BUSY.findall(self.lab.http_get(node, _METRICS_PORT, "/metrics")[2])) == {"0.0"}

    def _flags(self, options: ProxyOptions) -> Sequence[str]:
        if options.config is None:
            return options.arguments(self._mode)
        path = Path(tempfile.mkdtemp(dir=sandbox.SCRATCH), "config.json")
        connection = {"kubeconfig": str(self.lab.control_plane.kubeconfig)}
        own = {"clientConnection": connection, "conntrack": {"maxPerCore": 0}}
        options.write_config(self._mode, path, own)
        return [f"--config={path}", *options.flags]
