"""The simulator's hostPorts, against the real portmap plugin beside our proxy."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from e2e.lab.bed import LabBed
from e2e.lab.objects import endpoint, endpoint_slice, probe, service, small_cluster
from proxy.net import parse_address
from simulator.running.simulation import Simulation
from simulator.scenarios.script import ProxyOptions
from tests.support.manifests import build, pod

PORTMAP = Path("/usr/lib/cni/portmap")
WEB, NODE = "10.244.1.5", "192.168.0.1"
# The second is also a NodePort.
HOST_PORTS = (80, 30080)
SENDERS = ("203.0.113.9", "default/web", "default/near", "default/far", "node-1", "node-2")
PROBES = [
    *(probe(sender, NODE, port) for sender in SENDERS for port in (*HOST_PORTS, 81)),
    *(probe(sender, "10.96.0.21", 80) for sender in ("node-1", "node-2")),
    probe("node-1", "127.0.0.1", 80),
    probe("default/near", "10.244.1.1", 80),
]


def cluster_with_host_ports():
    ports = [{"containerPort": 8080, "hostPort": port} for port in HOST_PORTS]
    return build(
        *small_cluster().documents.values(),
        pod("web", "node-1", WEB, containers=[{"name": "main", "ports": ports}]),
        pod("near", "node-1", "10.244.1.6"),
        pod("far", "node-2", "10.244.2.6"),
        service("other", "10.96.0.20", node_port=30080),
        endpoint_slice("other", [endpoint("10.244.2.6", "node-2")]),
        service("front", "10.96.0.21"),
        endpoint_slice("front", [endpoint(NODE)], port=80),
    )


def map_ports(node, sandbox):
    """As a container runtime calls it, for a pod that is routed rather than bridged."""
    mappings = [{"hostPort": p, "containerPort": 8080, "protocol": "tcp"} for p in HOST_PORTS]
    configuration = {
        "cniVersion": "0.4.0",
        "name": "lab",
        "type": "portmap",
        "runtimeConfig": {"portMappings": mappings},
        "prevResult": {"cniVersion": "0.4.0", "ips": [{"version": "4", "address": f"{WEB}/32"}]},
    }
    variables = "CNI_COMMAND=ADD", "CNI_CONTAINERID=web", "CNI_IFNAME=eth0", "CNI_PATH=/usr/lib/cni"
    command = "env", *variables, f"CNI_NETNS={sandbox.path}", PORTMAP
    node.run(*command, stdin=json.dumps(configuration))


def ending(outcome):
    return outcome.verdict, outcome.destination, outcome.source


@pytest.mark.skipif(not PORTMAP.exists(), reason="needs Debian's containernetworking-plugins")
@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_host_ports_end_as_real_sockets_do(make_lab, mode):
    cluster = cluster_with_host_ports()
    options = ProxyOptions(pod_cidrs=cluster.pod_cidrs)
    simulation = Simulation(cluster, options.settings(mode))
    lab = make_lab(cluster)
    # Of two chains at one priority the later runs first, and the simulator takes that for ours.
    for chain in ("PREROUTING", "OUTPUT"):
        lab.nodes["node-1"].run("iptables", "-t", "nat", "-A", chain)
    with closing(LabBed(lab, "ours", mode, options)) as bed:
        network = bed.lab.network
        # The lab listens wherever a slice points, and this endpoint is only a hostPort.
        network.echo.stop_listening(network.nodes["node-1"])
        network.serve(parse_address(WEB), 8080)
        map_ports(network.nodes["node-1"], network.pods["default/web"])
        real = bed.lab.send_all(PROBES)
    for sent, outcome in zip(PROBES, real, strict=True):
        assert [*map(ending, simulation.trace(sent))] == [ending(outcome)], sent
