"""A network, joined to the control plane, with proxies on its nodes."""

import http.client
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from e2e import released
from e2e.lab.control_plane import API_ADDRESS, BUILT_IN, ControlPlane
from e2e.lab.marker import Marker
from e2e.lab.network import Network
from e2e.lab.probing import Flow, send_all
from e2e.lab.process import Process
from e2e.lab.stream import Stream
from e2e.lab.waiting import scaled
from proxy.cluster.objects import EndpointSlice
from simulator.model.cluster import Cluster, Document
from simulator.model.outcome import Outcome, Probe

PROGRAMS = {"ours": (sys.executable, "-m", "proxy"), "upstream": ("kube-proxy",)}
# In the order in which they can be created. A proxy never reads Pods.
_API_KINDS = ("Node", "ServiceCIDR", "Service", "EndpointSlice")

_links = itertools.cycle(range(256, 65000))


class Lab:
    def __init__(
        self, control_plane: ControlPlane, cluster: Cluster, network: Network | None = None
    ) -> None:
        """Build the cluster's network and apply its objects. No proxy runs yet."""
        self.control_plane = control_plane
        self.api = control_plane.api
        self.cluster = cluster
        self.network = network or Network(cluster)
        self.nodes = self.network.nodes
        # The latest on each node, and all that were started.
        self.proxies: dict[str, Process] = {}
        self.processes: list[Process] = []
        self._links = {node: next(_links) for node in self.nodes}
        for node in self.nodes:
            self._link_to_control_plane(node)
        self.api.apply(*_api_objects(cluster).values())

    def update(self, cluster: Cluster) -> None:
        """Make the pods and objects equal to those of another cluster, of the same nodes."""
        old, new = _api_objects(self.cluster), _api_objects(cluster)
        self.cluster = cluster
        self.network.update(cluster)
        # A proxy may sync after each request, so they come in a real cluster's order: a slice goes
        # after its Service, and after the slice that takes over its endpoints has come.
        gone = sorted(old.keys() - new.keys() - BUILT_IN)
        for kind, key in gone:
            if kind != "EndpointSlice":
                self.api.delete(kind, key)
        self.api.apply(*(document for name, document in new.items() if old.get(name) != document))
        for kind, key in gone:
            if kind == "EndpointSlice":
                self.api.delete(kind, key)

    def apply(self, *documents: Document) -> None:
        """Apply objects, after starting a server at each endpoint that they name."""
        slices = [document for document in documents if document["kind"] == "EndpointSlice"]
        self.network.serve_slices(msgspec.convert(slices, list[EndpointSlice]))
        self.api.apply(*documents)

    def proxy_flags(self, node: str, mode: str = "nftables") -> list[str]:
        return [
            f"--kubeconfig={self.control_plane.kubeconfig}",
            f"--hostname-override={node}",
            f"--proxy-mode={mode}",
            f"--cluster-cidr={','.join(map(str, self.cluster.pod_cidrs))}",
            "--conntrack-max-per-core=0",  # that limit is the whole machine's
            "--iptables-min-sync-period=0s",
            # The default, stretched: an emulated proxy would otherwise do little but its chores.
            *(f"--{section}-sync-period={scaled(30):g}s" for section in ("iptables", "ipvs")),
        ]

    def start_proxy(
        self,
        node: str,
        program: str = "ours",
        mode: str = "nftables",
        flags: Sequence[str] = (),
        *,
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Start one, without waiting for it. `flags` come after `proxy_flags`, and so win."""
        flags = [*self.proxy_flags(node, mode), *flags]
        if "--cluster-cidr=" in flags:  # upstream refuses an empty value
            flags = [flag for flag in flags if not flag.startswith("--cluster-cidr=")]
        executable = released.command() if program == "released" else PROGRAMS[program]
        command = [*prefix, *executable, *flags]
        self.proxies[node] = self.start(node, command, f"{program} {mode} proxy", env)
        return self.proxies[node]

    def start_proxies(
        self, program: str = "ours", mode: str = "nftables", flags: Sequence[str] = ()
    ) -> None:
        """Start one on every node, and wait until all have caught up."""
        for node in self.nodes:
            self.start_proxy(node, program, mode, flags)
        self.settle()

    def start(
        self,
        node: str,
        command: Sequence[str | Path],
        name: str = "program",
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Run any program on a node, until the lab closes."""
        self.processes.append(Process(f"{name} on {node}", self.nodes[node], command, env))
        return self.processes[-1]

    def settle(self, *nodes: str, timeout: float = 60) -> None:
        """Wait until the nodes' proxies (by default, all) have every Service and slice so far."""
        marker = Marker(self.api, self.network)
        for node in nodes or self.proxies:
            caught_up = partial(marker.has_reached, node)
            self.proxies[node].wait_until(caught_up, "the latest Services", timeout)

    def send(self, probe: Probe) -> Outcome:
        return self.send_all([probe])[0]

    def send_all(self, probes: Iterable[Probe]) -> list[Outcome]:
        return send_all(self.network, probes)

    def flow(self, probe: Probe) -> Flow:
        return Flow(self.network, probe)

    def stream(self, *probes: Probe, interval: float = 0.005) -> Stream:
        return Stream(self.network, probes, interval)

    def http_get(
        self, node: str, port: int, path: str = "/", address: str = "127.0.0.1"
    ) -> tuple[int, dict[str, str], str]:
        """The status, headers and body of a request sent from a node."""
        connection = http.client.HTTPConnection(address, port, timeout=scaled(30))
        with self.nodes[node].entered(), closing(connection):
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read().decode()

    def partition(self, node: str) -> None:
        """Silently lose all that the API server sends to a node."""
        self.control_plane.host.ip([f"route replace blackhole {self._link_address(node)}"])

    def heal(self, node: str) -> None:
        route = f"route replace {self._link_address(node)} dev node{self._links[node]}"
        self.control_plane.host.ip([route])

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        self.network.close()

    def _link_address(self, node: str) -> str:
        return "169.254.{}.{}".format(*divmod(self._links[node], 256))

    def _link_to_control_plane(self, node: str) -> None:
        # A link of its own, so that any number of labs may use the same node addresses.
        host, address, port = self.nodes[node], self._link_address(node), f"node{self._links[node]}"
        self.control_plane.host.ip(
            [
                f"link add {port} up type veth peer name api0 netns {host.path}",
                f"route replace {address} dev {port}",
            ]
        )
        host.ip(
            [
                "link set api0 up",
                f"address add {address}/32 dev api0 scope link",
                f"route add {API_ADDRESS} dev api0 src {address}",
            ]
        )


def _api_objects(cluster: Cluster) -> dict[tuple[str, str], Document]:
    documents = cluster.documents.items()
    return {name: each for kind in _API_KINDS for name, each in documents if name[0] == kind}
