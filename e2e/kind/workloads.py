"""The pods and Services under test. The pods run the proxy's own image, for its Python."""

from typing import Any

from e2e.kind.agent import PORT
from e2e.kind.api import Api, wait_for
from e2e.kind.clients import agent_command
from e2e.kind.cluster import Node
from simulator.model.cluster import Document

NAMESPACE = "default"
LOAD_BALANCERS = "198.51.100.0/24"
# Name: type, the pods' label, externalTrafficPolicy, and the load balancer's address.
_SERVICES = {
    "cluster-ip": ("ClusterIP", "web", None, None),
    "node-port": ("NodePort", "web", "Cluster", None),
    "balanced": ("LoadBalancer", "web", "Cluster", "198.51.100.1"),
    "local": ("LoadBalancer", "solo", "Local", "198.51.100.2"),
    "empty": ("ClusterIP", "nothing", None, None),
}


def create_workloads(api: Api, image: str, nodes: list[Node]) -> None:
    """`web` runs on every node, `solo` on the last, and `host` in the first node's own network."""
    wait_for(lambda: api.core.list_namespaced_service_account(NAMESPACE).items, "the namespace")
    web = {
        "selector": {"matchLabels": {"app": "web"}},
        "updateStrategy": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "template": _pod("web", image),
    }
    api.apps.create_namespaced_daemon_set(NAMESPACE, {"metadata": {"name": "web"}, "spec": web})
    api.core.create_namespaced_pod(NAMESPACE, _pod("solo", image, nodeName=nodes[-1].name))
    host = _pod("host", image, nodeName=nodes[0].name, hostNetwork=True)
    api.core.create_namespaced_pod(NAMESPACE, host)
    for name, details in _SERVICES.items():
        _create_service(api, name, *details)
    wait_for(lambda: _ready_endpoints(api, "local") == 1, "the pod solo")
    wait_for(lambda: api.pods(NAMESPACE, "app=host")[0].status.phase == "Running", "the pod host")
    fronts = ("cluster-ip", "node-port", "balanced")
    wait_for(lambda: {_ready_endpoints(api, each) for each in fronts} == {len(nodes)}, "web's pods")


def services(api: Api) -> dict[str, Any]:
    return {name: api.core.read_namespaced_service(name, NAMESPACE) for name in _SERVICES}


def _pod(name: str, image: str, **spec: object) -> Document:
    container = {
        "name": name,
        "image": image,
        "command": agent_command("serve", "$(POD_IP)"),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        # Without a request, a busy node could starve it into silence.
        "resources": {"requests": {"cpu": "50m"}},
        "startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 2, "failureThreshold": 300},
    }
    return {
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "containers": [container],
            "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 300,
            **spec,
        },
    }


def _create_service(
    api: Api, name: str, kind: str, app: str, policy: str | None, address: str | None
) -> None:
    ports = [
        {"name": protocol.lower(), "protocol": protocol, "port": 80, "targetPort": PORT}
        for protocol in ("TCP", "UDP")
    ]
    spec = {"type": kind, "selector": {"app": app}, "ports": ports, "externalTrafficPolicy": policy}
    api.core.create_namespaced_service(NAMESPACE, {"metadata": {"name": name}, "spec": spec})
    if address:
        status = {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}
        api.core.patch_namespaced_service_status(name, NAMESPACE, status)


def _ready_endpoints(api: Api, service: str) -> int:
    selector = f"kubernetes.io/service-name={service}"
    slices = api.discovery.list_namespaced_endpoint_slice(NAMESPACE, label_selector=selector).items
    return sum(bool(x.conditions.ready) for each in slices for x in each.endpoints or ())
