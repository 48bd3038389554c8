"""Short ways to write a small dual-stack cluster, its objects, and probes."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from proxy.cluster.objects import SERVICE_NAME_LABEL, ZONE_LABEL, Node
from proxy.net import Cidr, Transport, family_of, parse_address
from simulator.model.cluster import Cluster, Document, Pod
from simulator.model.outcome import Probe, Sender


def small_cluster(nodes: int = 2, pods_per_node: int = 2) -> Cluster:
    """`node-N` is at 192.168.0.N and fd00:192:168::N.

    Its pods `default/pod-N-M` are at 10.244.N.1M and fd00:10:244:N::1M. Both count from 1.
    """
    cluster = Cluster(pod_cidrs=(Cidr.parse("10.244.0.0/16"), Cidr.parse("fd00:10:244::/48")))
    for n in range(1, nodes + 1):
        name = f"node-{n}"
        cluster.documents["Node", name] = _node(name, n)
        cluster.nodes[name] = msgspec.convert(cluster.documents["Node", name], Node)
        for m in range(1, pods_per_node + 1):
            key = f"default/pod-{n}-{m}"
            addresses = (f"10.244.{n}.{10 + m}", f"fd00:10:244:{n}::{10 + m}")
            cluster.pods[key] = Pod(key, name, tuple(map(parse_address, addresses)))
    return cluster


def _node(name: str, n: int) -> Document:
    cidrs = [f"10.244.{n}.0/24", f"fd00:10:244:{n}::/64"]
    ips = [f"192.168.0.{n}", f"fd00:192:168::{n}"]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {ZONE_LABEL: f"zone-{n}"}},
        "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs},
        "status": {"addresses": [{"type": "InternalIP", "address": ip} for ip in ips]},
    }


def service(
    name: str,
    *cluster_ips: str,
    port: int = 80,
    protocol: str = "TCP",
    node_port: int | None = None,
    ingress: Sequence[str] = (),
    **spec: Any,
) -> Document:
    """A Service with one port. Its type follows from `node_port` and `ingress`."""
    status = {"loadBalancer": {"ingress": [{"ip": ip} for ip in ingress]}}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "default", "name": name},
        "spec": {
            "type": "LoadBalancer" if ingress else "NodePort" if node_port else "ClusterIP",
            "clusterIP": cluster_ips[0],
            "clusterIPs": list(cluster_ips),
            "ipFamilies": [family_of(parse_address(ip)).value for ip in cluster_ips],
            "ipFamilyPolicy": "RequireDualStack" if cluster_ips[1:] else "SingleStack",
            "ports": [{"port": port, "protocol": protocol, "nodePort": node_port or 0}],
            **spec,
        },
        **({"status": status} if ingress else {}),
    }


def endpoint(address: str, node: str | None = None, **conditions: bool) -> Document:
    return {"addresses": [address], "nodeName": node, "conditions": conditions}


def endpoint_slice(
    name: str,
    endpoints: Iterable[Document],
    *,
    port: int = 8080,
    protocol: str = "TCP",
    family: str = "IPv4",
) -> Document:
    """The slice `NAME-ipv4` or `NAME-ipv6` of the Service `name`."""
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "namespace": "default",
            "name": f"{name}-{family.lower()}",
            "labels": {SERVICE_NAME_LABEL: name},
        },
        "addressType": family,
        "ports": [{"name": "", "port": port, "protocol": protocol}],
        "endpoints": list(endpoints),
    }


def probe(
    sender: str, address: str, port: int, protocol: str = "TCP", via: str | None = None
) -> Probe:
    """`sender` is a pod's key, a node's name, or an outside client's address."""
    try:
        who = Sender(address=parse_address(sender), via=via)
    except ValueError:
        who = Sender(pod=sender) if "/" in sender else Sender(node=sender)
    return Probe(who, parse_address(address), port, Transport[protocol])
