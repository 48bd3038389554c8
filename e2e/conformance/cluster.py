"""The lab, with what the specs need besides: controllers, a scheduler, pods and load balancers."""

import os
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial

import msgspec

from e2e import sandbox
from e2e.conformance import pods
from e2e.conformance.build import SUITE
from e2e.conformance.cloud import Cloud
from e2e.conformance.kubelet import Kubelet
from e2e.conformance.proxy_pods import ProxyPods
from e2e.lab import hosts, marker
from e2e.lab.api import Api
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import Lab
from e2e.lab.objects import small_cluster
from e2e.lab.process import Process
from proxy.cluster.objects import Node
from proxy.net import Family, parse_address
from simulator.model.cluster import Cluster, Document

_CONTROLLERS = (
    *("endpoints", "endpointslice", "endpointslice-mirroring", "replicationcontroller"),
    *("replicaset", "deployment", "garbage-collector", "namespace"),
)
_OUTSIDE_ADDRESS = parse_address("203.0.113.1")


def start_cluster(proxy: str | None, mode: str) -> Lab:
    """It lasts until the sandbox ends. The specs run in the sandbox itself, as outside clients."""
    _forget_name_servers()
    # A namespace must refuse new pods while it is deleted, or its controllers keep it for ever.
    control_plane = ControlPlane(unchecked="ServiceAccount")
    control_plane.api.apply({"kind": "Namespace", "metadata": {"name": marker.NAMESPACE}})
    lab = Lab(control_plane, _two_nodes())
    lab.network.router.attach("specs", control_plane.host, _OUTSIDE_ADDRESS)
    control_plane.host.ip(hosts.uplink([_OUTSIDE_ADDRESS], [hosts.ROUTER[Family.IPV4]]))
    _start_programs(control_plane)
    if proxy:
        lab.start_proxies(proxy, mode, ["--iptables-min-sync-period=1s"])  # the default
    proxies = ProxyPods(control_plane.new_client(), lab.proxies)
    kubelet = Kubelet(control_plane.new_client(), lab.network)
    cloud = Cloud(control_plane.new_client(), lab.network)
    for kind, take in (("Pod", proxies.take), ("Pod", kubelet.take), ("Service", cloud.take)):
        _in_background(partial(_follow, control_plane.new_client(), kind, take))
    _in_background(kubelet.report_changes)
    _in_background(cloud.steer)
    return lab


def _forget_name_servers() -> None:
    """So that a name that no hosts file holds fails at once, and is asked of nobody."""
    local = sandbox.SCRATCH / "resolv.conf"
    local.write_text("nameserver 127.0.0.1\n")
    subprocess.run(["mount", "--bind", local, "/etc/resolv.conf"], check=True)


def _two_nodes() -> Cluster:
    cluster = small_cluster(pods_per_node=0)
    for n, name in enumerate(cluster.nodes, 1):
        cluster.documents["Node", name] = document = _node(name, n)
        cluster.nodes[name] = msgspec.convert(document, Node)
    return cluster


def _node(name: str, n: int) -> Document:
    cidrs = [f"10.244.{16 * n}.0/20", f"fd00:10:244:{n}::/64"]
    # One spec knows a masqueraded client by the "10." of its address.
    addresses = [{"type": "InternalIP", "address": ip} for ip in (f"10.0.0.{n}", f"fd00:10::{n}")]
    room = {"cpu": "100", "memory": "100Gi", "pods": "500"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs},
        "status": {
            # The API server looks for a kubelet by this name first.
            "addresses": [*addresses, {"type": "Hostname", "address": "localhost"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "conditions": [{"type": "Ready", "status": "True"}],
            "capacity": room,
            "allocatable": room,
        },
    }


def _start_programs(control_plane: ControlPlane) -> None:
    host = control_plane.host
    for node in control_plane.api.list("Node"):
        control_plane.api.patch("Node", node["metadata"]["name"], {"spec": {"taints": None}})
    flags = [
        f"--kubeconfig={control_plane.admin_kubeconfig}",
        *("--leader-elect=false", "--secure-port=0"),
    ]
    controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
    Process("scheduler", host, ["kube-scheduler", *flags])
    Process(
        "controllers", host, ["kube-controller-manager", *flags, f"--controllers={controllers}"]
    )
    key = control_plane.folder / "tls.key"
    Process("kubelet", host, [SUITE, "kubelet", control_plane.certificate, key, pods.FOLDER])


def _follow(api: Api, kind: str, take: Callable[[str, Document], None]) -> None:
    for event, document in api.watch(kind):
        take(event, document)
    raise RuntimeError(f"The API server ended the watch of each {kind}.")


def _in_background(step: Callable[[], None]) -> None:
    """Repeat it each second. A fault in a stand-in ends the run, or a proxy would get the blame."""

    def repeat() -> None:
        try:
            while True:
                step()
                time.sleep(1)
        except Exception:
            traceback.print_exc()
            os._exit(2)

    threading.Thread(target=repeat, daemon=True).start()
