"""NodePorts on localhost, which nftables mode relays in user space."""

import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.lab.objects import endpoint, endpoint_slice
from e2e.lab.probing import send_all
from e2e.lab.waiting import wait_until
from tests.support import localhost as cases
from tests.support.daemon_lab import NODE, events, metric, start
from tests.support.localhost import RELAYING, endings, localhost

LISTENERS = "nftables_localhost_nodeport_listeners"
FAILURES = "nftables_localhost_nodeport_listener_creation_failures_total"


def start_relaying(lab, listeners=4):
    lab.apply(*cases.services())
    proxy = start(lab, flags=RELAYING)
    proxy.wait_until(lambda: metric(lab, LISTENERS) == listeners, "both families' listeners")
    return proxy


def relayed(lab, sent, times=1):
    """These wait for the relay to get a core, so a short silence is no sign of a drop."""
    return send_all(lab.network, [sent] * times, patience=30)


def connect(lab, port=cases.PLAIN):
    with lab.nodes[NODE].entered():
        return socket.create_connection(("127.0.0.1", port), timeout=30)


@pytest.fixture
def server(lab):
    """The plain Service's only endpoint, on the other node, for the test itself to answer."""
    start_relaying(lab)
    with lab.nodes["node-2"].entered():
        listener = socket.create_server(("192.168.0.2", 9000))
    lab.api.apply(endpoint_slice("plain", [endpoint("192.168.0.2", "node-2")], port=9000))
    # The relay hears of a sync just after it, so wait for one more.
    lab.settle()
    lab.settle()
    with listener:
        listener.settimeout(30)
        yield listener


def test_connections_end_as_the_simulator_says(lab):
    start_relaying(lab)
    assert {each: endings(relayed(lab, each, 30)) for each in cases.EXPECTED} == cases.EXPECTED
    assert endings(relayed(lab, localhost(cases.STICKY), 30)) in ({cases.NEAR}, {cases.FAR})
    assert lab.send(localhost(cases.PLAIN, "192.168.0.1")).verdict == "delivered"
    assert (metric(lab, LISTENERS), metric(lab, FAILURES)) == (4, 0)


def test_a_download_is_whole_after_a_half_close_and_the_services_deletion(lab, server):
    content = random.Random(0).randbytes(32 << 20)
    with connect(lab) as client, server.accept()[0] as served, ThreadPoolExecutor() as pool:
        client.sendall(b"ask")
        client.shutdown(socket.SHUT_WR)
        lab.api.delete("Service", "default/plain")
        wait_until(lambda: lab.send(localhost(cases.PLAIN)).verdict == "rejected", "the closing")
        assert (served.recv(9), served.recv(9)) == (b"ask", b"")
        pool.submit(lambda: (served.sendall(content), served.shutdown(socket.SHUT_WR)))
        with client.makefile("rb") as stream:
            assert hashlib.sha256(stream.read()).digest() == hashlib.sha256(content).digest()


def test_an_endpoints_reset_or_refusal_reaches_the_client_as_a_reset(lab, server):
    with connect(lab) as client:
        client.sendall(b"unread")
        with server.accept()[0] as served:
            served.recv(1)
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    server.close()
    with pytest.raises(ConnectionResetError), connect(lab) as client:
        client.recv(1)


def test_a_port_that_is_taken_is_reported_and_opened_once_free(lab):
    with lab.nodes[NODE].entered():
        squatter = socket.create_server(("127.0.0.1", cases.LOCAL))
    with squatter:
        start_relaying(lab, listeners=3)
        [event] = wait_until(lambda: events(lab, "FailedToOpenLocalhostNodePort"), "the Event")
        assert (event["regarding"]["name"], metric(lab, FAILURES) > 0) == ("local", True)
        assert relayed(lab, localhost(cases.PLAIN))[0].verdict == "delivered"
    wait_until(lambda: lab.send(localhost(cases.LOCAL)).verdict == "delivered", "the retry")
