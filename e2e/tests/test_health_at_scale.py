"""Health checks in a large cluster. Run with -s to see how long replies took."""

import socket
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.lab import bulk
from e2e.lab.objects import endpoint, endpoint_slice, service
from e2e.lab.waiting import wait_until
from tests.support.daemon_lab import NODE

SERVICES = 10_000
HEALTH_CHECK_PORTS = range(30_000, 31_000)
IDLE_CLIENTS = 500


def documents():
    for n in range(SERVICES):
        spec = {}
        if n < len(HEALTH_CHECK_PORTS):
            spec = {
                "node_port": 31_000 + n,
                "type": "LoadBalancer",
                "externalTrafficPolicy": "Local",
                "healthCheckNodePort": HEALTH_CHECK_PORTS[n],
            }
        high, low = divmod(n, 250)
        yield service(f"s{n}", f"10.100.{high}.{low + 1}", **spec)
        pods = [endpoint(f"10.{128 + pod}.{high}.{low + 1}", NODE) for pod in range(5)]
        yield endpoint_slice(f"s{n}", pods)


def is_listening(lab):
    try:
        return lab.http_get(NODE, 10256, "/livez")
    except ConnectionRefusedError:
        return False


@pytest.mark.slow
def test_probes_are_answered_during_the_first_sync_and_beside_idle_clients(lab, control_plane):
    bulk.load(control_plane, documents())
    with ExitStack() as stack:
        stack.callback(control_plane.wipe)
        proxy = lab.start_proxy(NODE)
        wait_until(lambda: is_listening(lab), "the health server")
        for _ in range(IDLE_CLIENTS):
            with lab.nodes[NODE].entered():
                stack.enter_context(socket.create_connection(("127.0.0.1", 10256))).send(b"GET")
        waits = []

        def has_synced():
            started = time.monotonic()
            assert lab.http_get(NODE, 10256, "/livez")[0] == 200
            waits.append(time.monotonic() - started)
            return "The rules are in place" in proxy.log

        proxy.wait_until(has_synced, "the first sync")
        codes = {lab.http_get(NODE, port, "/", "192.168.0.1")[0] for port in HEALTH_CHECK_PORTS}
        threads = len(list(Path(f"/proc/{proxy.pid}/task").iterdir()))
        proxy.stop()
    median, longest = 1000 * statistics.median(waits), 1000 * max(waits)
    print(
        f"{len(waits)} probes: median {median:.0f} ms, longest {longest:.0f} ms; {threads} threads"
    )
    assert codes == {200}
    assert threads < 20
    assert len(waits) > 5
