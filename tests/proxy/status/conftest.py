import http.client
import json
import socket
import sys
import threading
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fakes.clock import FakeClock
from proxy.net import Family
from proxy.status.status import Status
from tests.support.configs import options
from tests.support.planning import changes, planner
from tests.support.sockets import free_ports


class Node:
    """A Status on loopback ports, driven as the sync loop drives it."""

    def __init__(self, *flags, families=(Family.IPV4,), ports=None):
        self.health_port, self.metrics_port = ports or free_ports(2)
        self.clock = FakeClock()
        self.events = []
        self.families = families
        self.planner = planner()
        loaded = options(
            "--proxy-mode=nftables",
            "--nodeport-addresses=0.0.0.0/0",
            f"--healthz-bind-address=127.0.0.1:{self.health_port}",
            f"--metrics-bind-address=127.0.0.1:{self.metrics_port}",
            *flags,
        )
        self.status = Status(
            loaded,
            families,
            post_event=lambda *event: self.events.append(event),
            problems=self.planner.problems,
            clock=self.clock,
        )
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve)

    def start(self):
        self.status.bind()
        self._thread.start()

    def stop(self):
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        self.status.close()

    def _serve(self):
        while not self._stopped.is_set():
            self.status.poll(0.01)

    def sync(self, *objects, deleted=(), is_full=False, **details):
        self.status.change_queued()
        self.status.changes_taken()
        update = self.planner.update(changes(*objects, deleted=deleted))
        for family in self.families:
            plan, changed = self.planner.plans[family], update.changed[family]
            self.status.sync_succeeded(plan, changed, seconds=0.003, is_full=is_full, **details)

    def fail(self, *objects, family=Family.IPV4):
        self.planner.update(changes(*objects))
        error = OSError("no memory")
        self.status.sync_failed(self.planner.plans[family], error, seconds=0, is_full=False)

    def get(self, port, path="/", host="127.0.0.1", method="GET", body=None):
        with closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
            connection.request(method, path, body)
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply

    def get_json(self, port, path="/"):
        reply = self.get(port, path)
        return reply.status, json.loads(reply.text)

    def is_open(self, port, host="127.0.0.1"):
        try:
            socket.create_connection((host, port), timeout=30).close()
        except ConnectionRefusedError:
            return False
        return True

    def metrics(self):
        """Each sample's value, by its name without the prefix and then its label values."""
        families = text_string_to_metric_families(self.get(self.metrics_port, "/metrics").text)
        return {
            (sample.name.removeprefix("kubeproxy_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }


@pytest.fixture
def make_node():
    nodes, interval = [], sys.getswitchinterval()

    def make(*flags, start=True, **details):
        nodes.append(Node(*flags, **details))
        if start:
            nodes[-1].start()
        return nodes[-1]

    yield make
    for node in nodes:
        node.stop()
    sys.setswitchinterval(interval)


@pytest.fixture
def node(make_node):
    return make_node()
