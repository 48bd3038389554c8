"""The healthCheckNodePorts of one family, which tell a load balancer whether to use this node."""

import json
import logging
import threading
from collections.abc import Callable, Collection
from typing import TypeAlias

from proxy.cluster.objects import Key
from proxy.net import Address, format_host_port
from proxy.plan.model import HealthCheck, Plan
from proxy.status.health import Health
from proxy.status.http import Request, Response
from proxy.status.server import HttpServer, Listener, bind_failure

log = logging.getLogger(__name__)

# Posts a Warning Event on a Service: its key, the reason and the message. It must not block.
PostEvent: TypeAlias = Callable[[Key, str, str], None]


class _Port:
    def __init__(self, service: Key, check: HealthCheck, health: Health) -> None:
        self.service = service
        self.check = check
        self.listeners: dict[Address, Listener] = {}
        self._health = health

    def answer(self, _: Request) -> Response:
        namespace, name = self.service.split("/", 1)
        count, is_healthy = self.check.ready_local_addresses, self._health.is_healthy
        body = {
            "service": {"namespace": namespace, "name": name},
            "localEndpoints": count,
            "serviceProxyHealthy": is_healthy,
        }
        return Response(
            200 if count and is_healthy else 503,
            json.dumps(body, indent="\t").encode(),
            "application/json",
            {"X-Load-Balancing-Endpoint-Weight": count},
        )


class HealthPorts:
    def __init__(self, server: HttpServer, health: Health, post_event: PostEvent) -> None:
        self._server = server
        self._health = health
        self._post_event = post_event
        self._lock = threading.Lock()
        self._addresses: tuple[Address, ...] = ()
        self._ports: dict[Key, _Port] = {}
        self._unbound: set[Key] = set()

    def update(self, plan: Plan, changed: Collection[Key], addresses: tuple[Address, ...]) -> None:
        with self._lock:
            # All closing comes first, since a port may have passed from one Service to another.
            to_open = [key for key in changed if self._revise(key, plan)]
            if addresses != self._addresses:
                self._addresses = addresses
                to_open = list(self._ports)
                for port in self._ports.values():
                    self._close(port, keeping=addresses)
            for key in {*to_open, *self._unbound}:
                self._open(self._ports[key])

    def retry(self) -> None:
        """Try again the ports that another program held. It never waits for `update`."""
        if self._lock.acquire(blocking=False):
            try:
                for key in list(self._unbound):
                    self._open(self._ports[key])
            finally:
                self._lock.release()

    def is_listening(self, service: Key) -> bool:
        port = self._ports.get(service)
        return bool(port and port.listeners) and service not in self._unbound

    def _revise(self, key: Key, plan: Plan) -> bool:
        """Follow a Service's plan, and return whether it has a new port to open."""
        service = plan.services.get(key)
        check = service.health_check if service else None
        if port := self._ports.get(key):
            if check and check.node_port == port.check.node_port:
                port.check = check
                return False
            self._close(self._ports.pop(key))
            self._unbound.discard(key)
        if check:
            self._ports[key] = _Port(key, check, self._health)
        return check is not None

    def _close(self, port: _Port, keeping: Collection[Address] = ()) -> None:
        for address in port.listeners.keys() - keeping:
            self._server.close(port.listeners.pop(address))

    def _open(self, port: _Port) -> None:
        number, failures = port.check.node_port, []
        for address in set(self._addresses) - port.listeners.keys():
            try:
                port.listeners[address] = self._server.listen(address, number, port.answer)
            except OSError as error:
                failures.append(f"{format_host_port(address, number)}: {bind_failure(error)}")
        if not failures:
            self._unbound.discard(port.service)
        elif port.service not in self._unbound:
            self._unbound.add(port.service)
            reason = "; ".join(failures)
            log.error("Failed to start healthcheck", extra={"service": port.service, "err": reason})
            message = f"failed to start the health check of {port.service} on {reason}"
            self._post_event(port.service, "FailedToStartServiceHealthcheck", message)
