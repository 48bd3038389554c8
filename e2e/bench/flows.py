"""What a change to UDP Services costs on a node that tracks many flows to other addresses."""

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import cycle, islice

from e2e.bench.meter import Meter, wait_for_quiet
from e2e.bench.results import Comparison, Measure, describe_machine
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import Lab
from e2e.lab.namespace import Namespace
from e2e.lab.objects import endpoint, endpoint_slice, probe, service, small_cluster
from e2e.lab.waiting import wait_until
from proxy.net import Cidr, Family, format_address, format_host_port, parse_address
from simulator.model.cluster import Document

_NODE, _CLIENT = "node-1", "default/pod-1-1"
_SERVICES = 12
# The flows share the Services' port, as a node's DNS queries do, so no filter by port helps.
_PORT = 53
_CLUSTER_IPS = {Family.IPV4: "10.96.0.1{:02}", Family.IPV6: "fd00:10:96::1{:02}"}
_PODS = {Family.IPV4: "10.244.1.{}", Family.IPV6: "fd00:10:244:1::{}"}
_ELSEWHERE = {Family.IPV4: Cidr.parse("198.18.0.0/15"), Family.IPV6: Cidr.parse("100::/64")}
_MIN_SYNC_PERIOD = 1
_PATIENCE_SECONDS = 120


def compare_flows(
    control_plane: ControlPlane, mode: str, programs: Iterable[str], flows: int, changes: int
) -> Comparison:
    measures: dict[str, dict[str, Measure]] = {program: {} for program in programs}
    for program, found in measures.items():
        for family in Family:
            with closing(Lab(control_plane, small_cluster(nodes=1, pods_per_node=3))) as lab:
                trial = _Trial(lab, family, program, mode, flows)
                for count in (1, _SERVICES):
                    name = f"{family.lower()}_change_{count}_cpu_s"
                    found[name] = Measure.of(list(islice(trial.changes(count), changes)))
            control_plane.reset()
    return Comparison(
        mode=mode,
        load=f"{flows} flows",
        services=_SERVICES,
        endpoints=_SERVICES,
        machine=describe_machine(),
        measures=measures,
    )


class _Trial:
    def __init__(self, lab: Lab, family: Family, program: str, mode: str, flows: int) -> None:
        self._lab, self._family, self._flows = lab, family, flows
        self._ips = [_CLUSTER_IPS[family].format(n) for n in range(_SERVICES)]
        self._pods = cycle([_PODS[family].format(n) for n in (12, 13)])
        for n, ip in enumerate(self._ips):
            lab.apply(service(f"dns-{n}", ip, port=_PORT, protocol="UDP"))
        self._proxy = lab.start_proxy(_NODE, program, mode, ["--conntrack-udp-timeout=1h"])
        lab.settle()
        _track_flows(lab.nodes[_NODE], family, flows)

    def changes(self, count: int) -> Iterator[float]:
        """The CPU seconds of each replacement of that many Services' endpoints."""
        with ExitStack() as stack:
            meter = stack.enter_context(closing(Meter(self._proxy.pid)))
            probes = [probe(_CLIENT, ip, _PORT, "UDP") for ip in self._ips[:count]]
            clients = [stack.enter_context(self._lab.flow(each)) for each in probes]

            def replace_endpoints() -> float:
                pod, before = next(self._pods), meter.cpu_seconds()
                self._lab.apply(*(self._slice(n, pod) for n in range(count)))
                moved = format_host_port(parse_address(pod), 8080)
                wait_until(
                    lambda: all(each.ask().destination == moved for each in clients),
                    "the Services' own flows to move",
                    timeout=_PATIENCE_SECONDS,
                )
                wait_for_quiet(meter.cpu_seconds, _PATIENCE_SECONDS)
                spent = meter.cpu_seconds() - before
                time.sleep(_MIN_SYNC_PERIOD)
                return spent

            replace_endpoints()  # which gives each client a flow
            while _tracked(self._lab.nodes[_NODE]) >= self._flows:
                yield replace_endpoints()
        raise RuntimeError("the node lost its flows: is net.netfilter.nf_conntrack_max too low?")

    def _slice(self, number: int, pod: str) -> Document:
        return endpoint_slice(f"dns-{number}", [endpoint(pod)], protocol="UDP", family=self._family)


def _track_flows(node: Namespace, family: Family, count: int) -> None:
    cidr = _ELSEWHERE[family]
    node.ip([f"route add local {cidr} dev lo"])
    first = int.from_bytes(cidr.first) + 1
    for start in range(0, count, 1 << 16):
        with node.socket(family.socket_family, socket.SOCK_DGRAM) as sender:
            for n in range(min(count - start, 1 << 16)):
                address = (first + n).to_bytes(family.address_size)
                sender.sendto(b"", (format_address(address), _PORT))


def _tracked(node: Namespace) -> int:
    return int(node.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count").stdout)
