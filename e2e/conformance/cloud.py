"""Stands in for what a cluster gives its Services besides the proxy: names and load balancers."""

import http.client
import json
import threading
from contextlib import closing, suppress
from functools import partial

from e2e.conformance.pods import hosts_file
from e2e.lab import hosts
from e2e.lab.api import Api, ApiError, key_of
from e2e.lab.network import Network
from proxy.net import Address, format_address
from simulator.model.cluster import Document


class Cloud:
    """A load balancer is a route on the lab's router, to one node.

    Where nodes answer health checks, that is the one with the most endpoints, so that it is the
    proxy's choice among them that a spec sees.
    """

    def __init__(self, api: Api, network: Network) -> None:
        self._api = api
        self._network = network
        self._services: dict[str, Document] = {}
        self._ingress: dict[str, str] = {}
        self._routes: dict[str, Address] = {}
        self._lock = threading.Lock()

    def take(self, event: str, service: Document) -> None:
        with self._lock:
            self._services[key_of(service)] = service
            if event == "DELETED":
                del self._services[key_of(service)]
            self._write_names(service["metadata"]["namespace"])
        if event != "DELETED" and service["spec"]["type"] == "LoadBalancer":
            with suppress(ApiError):  # it has changed meanwhile, and will come by again
                self._provide_balancer(service)

    def steer(self) -> None:
        with self._lock:
            services = list(self._services.values())
        nodes = [node.ips[0] for node in self._network.facts.values()]
        for service in services:
            port = service["spec"].get("healthCheckNodePort")
            for ingress in service["status"]["loadBalancer"].get("ingress", ()):
                node = max(nodes, key=partial(_local_endpoints, port)) if port else nodes[0]
                if self._routes.get(ingress["ip"]) != node:
                    self._routes[ingress["ip"]] = node
                    self._network.router.host.ip([hosts.route(ingress["ip"], node)])

    def _provide_balancer(self, service: Document) -> None:
        if not service["status"]["loadBalancer"]:
            key = key_of(service)
            ip = self._ingress.setdefault(key, f"198.51.100.{len(self._ingress) + 1}")
            self._api.patch("Service", key, {"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}})

    def _write_names(self, namespace: str) -> None:
        lines = ["127.0.0.1 localhost"]
        for key, service in self._services.items():
            name, ip = service["metadata"]["name"], service["spec"].get("clusterIP", "None")
            if key == f"{namespace}/{name}" and ip != "None":
                lines.append(f"{ip} {name} {name}.{namespace}.svc.cluster.local")
        # In place, since pods have this very file mounted.
        hosts_file(namespace).write_text("\n".join(lines) + "\n")


def _local_endpoints(port: int, node: Address) -> int:
    connection = http.client.HTTPConnection(format_address(node), port, timeout=2)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/healthz")
        reply = connection.getresponse()
        if reply.status == http.HTTPStatus.OK:
            return int(json.load(reply)["localEndpoints"])
    return 0
