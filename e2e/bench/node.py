"""The node that a proxy is measured on: one client pod, and a pod that is every endpoint."""

import socket

import msgspec

from e2e.bench import loads
from e2e.bench.knocker import Knocker
from e2e.bench.loads import NODE
from e2e.lab.control_plane import API_ADDRESS, API_PORT, ControlPlane
from e2e.lab.lab import Lab
from e2e.lab.objects import small_cluster
from e2e.lab.waiting import scaled
from proxy.cluster.objects import Node
from proxy.net import parse_address
from simulator.dumps.collect import collect
from simulator.model.cluster import Cluster, Pod

CLIENT = Pod("default/client", NODE, tuple(map(parse_address, ("10.200.0.2", "fd00:10:244::2"))))


class FreshNode:
    def __init__(self, control_plane: ControlPlane) -> None:
        self.lab = Lab(control_plane, one_node())
        network = self.lab.network
        self.servers = {
            cidr.family: network.add_range(NODE, cidr) for cidr in loads.ENDPOINT_RANGES
        }
        self.knocker = Knocker(network.pods[CLIENT.key], self.servers)
        # So that the proxy's start doesn't include a wait for ARP.
        with self.lab.nodes[NODE].entered():
            socket.create_connection((API_ADDRESS, API_PORT), scaled(10)).close()

    def dump(self) -> str:
        with self.lab.nodes[NODE].entered():
            return collect(NODE, warn=print)

    def close(self) -> None:
        self.knocker.close()
        self.lab.close()


def one_node() -> Cluster:
    cluster = small_cluster(nodes=1, pods_per_node=0)
    cidrs = list(map(str, loads.POD_CIDRS))
    document = cluster.documents["Node", NODE]
    document["spec"] = {"podCIDR": cidrs[0], "podCIDRs": cidrs}
    cluster.nodes[NODE] = msgspec.convert(document, Node)
    cluster.pods[CLIENT.key] = CLIENT
    cluster.pod_cidrs = loads.POD_CIDRS
    return cluster
