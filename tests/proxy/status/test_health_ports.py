import socket
import threading

import msgspec
import pytest

from e2e.lab.waiting import wait_until
from proxy.net import Family, parse_address
from proxy.status.serving import RETRY_SECONDS
from tests.support.planning import endpoint, endpoints, service
from tests.support.sockets import free_ports


@pytest.fixture
def port():
    return free_ports(1)[0]


def listen_on(node, *addresses):
    plan = node.planner.plans[Family.IPV4]
    chosen = tuple(map(parse_address, addresses))
    plan.node = msgspec.structs.replace(plan.node, node_port_addresses=chosen)


@pytest.fixture
def node(node):
    listen_on(node, "127.0.0.1")
    return node


def balanced(name, port, n=1):
    return service(
        name,
        f"10.96.{n // 256}.{n % 256}",
        type="LoadBalancer",
        externalTrafficPolicy="Local",
        healthCheckNodePort=port,
    )


def test_the_reply_counts_ready_local_endpoints(node, port):
    here = [endpoint("10.244.1.1", "here"), endpoint("10.244.1.2", "here")]
    node.sync(balanced("web", port), endpoints("web", *here, "10.244.2.1"))
    reply = node.get(port, "/any/path")
    assert (reply.status, reply.getheader("X-Load-Balancing-Endpoint-Weight")) == (200, "2")
    assert reply.text == (
        '{\n\t"service": {\n\t\t"namespace": "ns",\n\t\t"name": "web"\n\t},\n'
        '\t"localEndpoints": 2,\n\t"serviceProxyHealthy": true\n}'
    )
    leaving = endpoint("10.244.1.1", "here", ready=False, serving=True, terminating=True)
    node.sync(endpoints("web", leaving))
    assert node.get(port).status == 503


def test_a_proxy_that_has_fallen_behind_fails_the_check(node, port):
    node.sync(balanced("web", port), endpoints("web", endpoint("10.244.1.1", "here")))
    node.status.change_queued()
    node.clock.advance(60)
    code, body = node.get_json(port)
    assert (code, body["localEndpoints"], body["serviceProxyHealthy"]) == (503, 1, False)


def test_a_port_and_its_connections_close_with_the_service(node, port):
    node.sync(balanced("web", port))
    with socket.create_connection(("127.0.0.1", port), timeout=30) as kept:
        kept.sendall(b"HEAD / HTTP/1.1\r\nHost: node\r\n\r\n")
        assert kept.recv(4096).startswith(b"HTTP/1.1 503")
        node.sync(deleted=[balanced("web", port)])
        assert kept.recv(1) == b""
    assert not node.is_open(port)


def test_two_services_can_swap_ports_in_one_sync(node):
    first, second = free_ports(2)
    node.sync(balanced("a", first, 1), balanced("b", second, 2))
    node.sync(balanced("a", second, 1), balanced("b", first, 2))
    assert [node.get_json(port)[1]["service"]["name"] for port in (first, second)] == ["b", "a"]
    assert node.events == []


def test_a_port_in_use_gets_one_event_and_is_tried_again_without_a_sync(node, port):
    with socket.create_server(("127.0.0.1", port)):
        node.sync(balanced("web", port))
        node.sync()
    ((key, reason, message),) = node.events
    assert (key, reason) == ("ns/web", "FailedToStartServiceHealthcheck")
    assert message.endswith(f"127.0.0.1:{port}: Address already in use")
    node.clock.advance(RETRY_SECONDS)
    wait_until(lambda: node.is_open(port), "the port to open")


def test_ports_follow_the_nodes_addresses(node, port):
    node.sync(balanced("web", port))
    listen_on(node)
    node.sync()
    assert not node.is_open(port)
    listen_on(node, "127.0.0.1")
    node.sync()
    assert node.is_open(port)


def test_a_thousand_ports_need_no_more_threads_and_answer_while_another_thread_computes(node):
    threads, ports = threading.active_count(), free_ports(1000)
    node.sync(*(balanced(f"s{port}", port, n) for n, port in enumerate(ports, start=1)))
    assert threading.active_count() == threads
    done = threading.Event()

    def compute():
        while not done.is_set():
            pass

    assert all(node.get_json(port)[1]["service"]["name"] == f"s{port}" for port in ports)
    busy = threading.Thread(target=compute)
    busy.start()
    try:
        assert {node.get(port).status for port in ports[::50]} == {503}
    finally:
        done.set()
        busy.join()
