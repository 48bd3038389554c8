"""The clusters that the simulator is timed on."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

from e2e.bench.simulator import bulk
from proxy.cluster.objects import SERVICE_NAME_LABEL, ZONE_LABEL
from simulator.model.cluster import Document

FORMS = {
    "slices": "Nodes, Services and EndpointSlices",
    "changed": "the same, but the first Service has another port",
    "daemonset": "the same as slices, and a DaemonSet with its Service, `agent`",
    "deployments": "Nodes, Services and Deployments, whose pods are made up",
    "export": "Nodes, Services, EndpointSlices and Pods, with all that kubectl prints",
}
_NODE_IPS, _CLUSTER_IPS, _POD_IPS = map(IPv4Address, ("172.16.0.10", "10.96.1.0", "10.128.0.0"))
_TARGET_PORT = 8080
# Every tenth Service takes one of the 2,768 node ports.
_MOST_SERVICES = 27_000


class Shape(NamedTuple):
    form: str
    services: int
    endpoints: int
    nodes: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        found = re.fullmatch(r"(\w+)-([1-9]\d*)x([1-9]\d?)-on-([1-9]\d{0,3})", text)
        if not found or found[1] not in FORMS or int(found[2]) > _MOST_SERVICES:
            raise ValueError(text)
        return cls(found[1], *map(int, found.groups()[1:]))

    def __str__(self) -> str:
        return f"{self.form}-{self.services}x{self.endpoints}-on-{self.nodes}"


class _Pod(NamedTuple):
    name: str
    node: int
    address: str


def documents(shape: Shape) -> Iterator[Document]:
    """Kind by kind, as kubectl lists them. The same shape always gives the same objects."""
    found = _documents(shape)
    return map(bulk.as_exported, found) if shape.form == "export" else found


def _documents(shape: Shape) -> Iterator[Document]:
    # Twice the mean leaves room for the busiest node.
    range_bits = max(8, (2 * shape.services * shape.endpoints // shape.nodes).bit_length())
    yield from (_node(number, range_bits) for number in range(shape.nodes))
    for number in range(shape.services):
        port = 81 if shape.form == "changed" and number == 0 else 80
        yield _service(f"app-{number}", number, port)
    if shape.form == "deployments":
        for number in range(shape.services):
            yield _workload("Deployment", f"app-{number}", replicas=shape.endpoints)
        return
    placed = dict(_place_pods(shape, range_bits))
    yield from (_slice(app, pods) for app, pods in placed.items())
    if shape.form == "export":
        yield from (_pod(app, pod) for app, pods in placed.items() for pod in pods)
    if shape.form == "daemonset":
        yield from (_service("agent", -1, 80), _workload("DaemonSet", "agent"))


def _place_pods(shape: Shape, range_bits: int) -> Iterator[tuple[str, list[_Pod]]]:
    """At random, since a rotation would give many Services the very same nodes."""
    chance, load = random.Random(0), Counter[int]()
    slots = range(max(shape.nodes, shape.endpoints))
    for number in range(shape.services):
        pods, first = [], chance.randrange(shape.nodes)
        for index, slot in enumerate(chance.sample(slots, shape.endpoints)):
            node = (first + slot) % shape.nodes
            load[node] += 1
            address = _POD_IPS + (node << range_bits) + 1 + load[node]
            pods.append(_Pod(f"app-{number}-{bulk.TEMPLATE_HASH}-{index}", node, str(address)))
        yield f"app-{number}", pods


def _object(api_version: str, kind: str, name: str, labels: Document, **rest: object) -> Document:
    metadata = {"name": name, "labels": labels} | (
        {} if kind == "Node" else {"namespace": "default"}
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def _node_name(number: int) -> str:
    return f"node-{number + 1}"


def _zone(node: int) -> str:
    return f"zone-{'abc'[node % 3]}"


def _node(number: int, range_bits: int) -> Document:
    name, cidr = _node_name(number), f"{_POD_IPS + (number << range_bits)}/{32 - range_bits}"
    labels = {
        ZONE_LABEL: _zone(number),
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
    }
    status = {"addresses": [{"type": "InternalIP", "address": str(_NODE_IPS + number)}]}
    spec = {"podCIDR": cidr, "podCIDRs": [cidr]}
    return _object("v1", "Node", name, labels, spec=spec, status=status)


def _service(app: str, number: int, port: int) -> Document:
    address = str(_CLUSTER_IPS + number)
    entry = {"name": "http", "port": port, "protocol": "TCP", "targetPort": _TARGET_PORT}
    spec = {
        "type": "ClusterIP",
        "selector": {"app": app},
        "clusterIP": address,
        "clusterIPs": [address],
        "ports": [entry],
    }
    if number % 10 == 1:
        entry["nodePort"] = 30000 + number // 10
        policy = "Local" if number % 20 == 1 else "Cluster"
        spec |= {"type": "NodePort", "externalTrafficPolicy": policy}
    return _object("v1", "Service", app, {"app": app}, spec=spec)


def _slice(app: str, pods: list[_Pod]) -> Document:
    endpoints = [
        {
            "addresses": [pod.address],
            "conditions": {"ready": True, "serving": True, "terminating": False},
            "nodeName": _node_name(pod.node),
            "zone": _zone(pod.node),
            "targetRef": {"kind": "Pod", "namespace": "default", "name": pod.name},
        }
        for pod in pods
    ]
    labels = {
        SERVICE_NAME_LABEL: app,
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    ports = [{"name": "http", "port": _TARGET_PORT, "protocol": "TCP"}]
    body = {"addressType": "IPv4", "endpoints": endpoints, "ports": ports}
    return _object("discovery.k8s.io/v1", "EndpointSlice", f"{app}-x7k2p", labels, **body)


def _pod_spec() -> Document:
    port = {"name": "http", "containerPort": _TARGET_PORT, "protocol": "TCP"}
    return {"containers": [{"name": "main", "image": "registry.example/app:1.0", "ports": [port]}]}


def _pod(app: str, pod: _Pod) -> Document:
    spec = _pod_spec() | {"nodeName": _node_name(pod.node)}
    status = {"phase": "Running", "podIP": pod.address, "hostIP": str(_NODE_IPS + pod.node)}
    return _object("v1", "Pod", pod.name, {"app": app}, spec=spec, status=status)


def _workload(kind: str, app: str, **spec: object) -> Document:
    template = {"metadata": {"labels": {"app": app}}, "spec": _pod_spec()}
    spec |= {"selector": {"matchLabels": {"app": app}}, "template": template}
    return _object("apps/v1", kind, app, {"app": app}, spec=spec)
