"""The whole daemon on Windows' Python, between a real API server and the fake HNS."""

import json
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import yaml

from e2e.lab.control_plane import API_ADDRESS, API_PORT, PROXY_TOKENS
from e2e.lab.objects import endpoint, endpoint_slice, service
from e2e.lab.waiting import wait_until
from e2e.windows.bed import PYTHON
from fakes.hns import HOST_MAC
from proxy.settings import UNTRIED_ON_WINDOWS
from tests.support.hns import add_pod, pools, subnets, writes

DEPLOY = Path(__file__).parents[3] / "deploy/windows"
FLAGS = r"--kubeconfig=C:\proxy.kubeconfig", "--hostname-override=node-1", "--network-name=cbr0"
CLUSTER_IP = "10.96.0.10:80/TCP"
WEB = service("web", "10.96.0.10"), endpoint_slice("web", [endpoint("10.244.2.11", "node-2")])
CTRL_SHUTDOWN_EVENT = 6
# Windows delivers a console event by running CtrlRoutine on a new thread of the process.
LAUNCHER = """
import ctypes, os, sys, threading, time

def obey(path):
    while not os.path.exists(path):
        time.sleep(0.05)
    os.remove(path)
    ctypes.WinDLL("kernelbase").CtrlRoutine(%d)

threading.Thread(target=obey, args=[sys.argv.pop(1)], daemon=True).start()
import proxy.__main__
"""


class Node:
    def __init__(self, wine, relay, api):
        self.wine, self.relay, self.hns, self.api = wine, relay, relay.hns, api
        self.running = {}

    def start(self, *flags, env=None, until="The rules are in place"):
        order = f"stop-{len(self.running)}"
        (self.wine.drive / order).unlink(missing_ok=True)
        launcher = LAUNCHER % CTRL_SHUTDOWN_EVENT
        daemon = self.wine.start(PYTHON, "-I", "-c", launcher, f"C:/{order}", *flags, env=env)
        self.running[daemon] = order
        daemon.wait_for_log(until)
        return daemon

    def stop(self, daemon):
        self.wine.write(self.running[daemon], "")
        return daemon.wait()

    def pools(self):
        with self.relay.lock:
            return pools(self.hns)

    def wait_for_pool(self, *addresses):
        wait_until(lambda: self.pools().get(CLUSTER_IP) == list(addresses), f"pool {addresses}")


@pytest.fixture
def node(wine, relay, control_plane):
    node = Node(wine, relay, control_plane.api)
    node.api.apply(*WEB)
    yield node
    for daemon in node.running:
        if daemon.running:
            node.stop(daemon)
        print(daemon.log)


def get(port, path, host="127.0.0.1"):
    with closing(HTTPConnection(host, port, timeout=30)) as connection:
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
        except ConnectionError:
            return 0, ""
        return reply.status, reply.read().decode()


def test_it_programs_both_families_and_serves_health_metrics_and_events(node):
    add_pod(node.hns, "10.244.1.11", "fd00:10:244:1::11")
    add_pod(node.hns, "10.244.1.2", name="cbr0")
    spec = {"externalTrafficPolicy": "Local", "healthCheckNodePort": 32000}
    spec |= {"loadBalancerSourceRanges": ["10.0.0.0/8"], "ingress": ["203.0.113.1"]}
    node.api.apply(
        service("shop", "10.96.0.11", "fd00:10:96::11", node_port=30080, **spec),
        endpoint_slice("shop", [endpoint("10.244.1.11", "node-1")]),
        endpoint_slice("shop", [endpoint("fd00:10:244:1::11", "node-1")], family="IPv6"),
    )
    node.hns.fail_next("create_balancer")

    daemon = node.start(*FLAGS, "--forward-healthcheck-vip")

    assert UNTRIED_ON_WINDOWS in daemon.log
    found = node.pools()
    assert (found[CLUSTER_IP], found["203.0.113.1:80/TCP"]) == (["10.244.2.11"], ["10.244.1.11"])
    assert found["[fd00:10:96::11]:80/TCP"] == ["fd00:10:244:1::11"]
    assert found["203.0.113.1:32000/TCP"] == ["10.244.1.2"]
    assert [get(10256, path)[0] for path in ("/healthz", "/livez", "/readyz")] == [200] * 3
    for host in ("192.168.0.1", "fd00:192:168::1"):
        assert json.loads(get(32000, "/", host)[1])["localEndpoints"] == 1
    labels = 'error="other",ip_family="IPv4",lb_type="healthcheck"'
    assert f"winkernel_lb_create_failures_total{{{labels}}} 1" in get(10249, "/metrics")[1]
    wait_until(lambda: "UnsupportedFeature" in str(node.api.list("Event")), "the Event")

    # More than Python's own selector takes on Windows.
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(socket.create_connection(("127.0.0.1", 10256)))
        assert get(10256, "/livez")[0] == 200
        node.api.delete("Service", "default/shop")
        wait_until(lambda: get(32000, "/")[0] == 0, "the health check port to close")
    daemon.wait_until(lambda: node.pools().keys() == {CLUSTER_IP}, "both families to let it go")


def test_a_successor_waits_adopts_and_outlasts_an_outage_and_clean_up_ends_it(node):
    first = node.start(*FLAGS)
    second = node.start(*FLAGS, until="standing by")
    before = dict(node.hns.balancers)
    node.hns.calls.clear()

    assert node.stop(first) == 0
    second.wait_for_log("The rules are in place")
    assert (node.hns.balancers, writes(node.hns)) == (before, {})

    node.hns.is_down = True
    node.api.apply(endpoint_slice("web", [endpoint("10.244.2.12", "node-2")]))
    second.wait_for_log("0x800706B5")
    node.hns.is_down = False
    node.wait_for_pool("10.244.2.12")
    assert node.hns.balancers.keys() == before.keys()

    with node.relay.lock:
        node.hns.remove_balancer(*before)
    node.wait_for_pool("10.244.2.12")

    assert node.stop(second) == 0
    status, output = node.wine.run(PYTHON, "-m", "proxy", "--cleanup", "--network-name=cbr0")
    assert (status, node.hns.balancers, node.hns.endpoints) == (0, {}, {}), output


def test_the_daemonsets_pod_waits_for_an_overlay_and_then_fills_it(node, control_plane):
    spec = yaml.safe_load((DEPLOY / "daemonset.yaml").read_text())["spec"]["template"]["spec"]
    [container], account = spec["containers"], "var/run/secrets/kubernetes.io/serviceaccount"
    [mount] = container["volumeMounts"]
    node.wine.write(f"{mount['mountPath']}/config.conf", (DEPLOY / "config.conf").read_text())
    node.wine.write(f"{account}/token", PROXY_TOKENS[0])
    node.wine.write(f"{account}/ca.crt", control_plane.certificate.read_text())
    values = "node-1", API_ADDRESS, str(API_PORT)
    env = dict(zip((each["name"] for each in container["env"]), values, strict=True))
    arguments = [each.replace("$(NODE_NAME)", "node-1") for each in container["args"]]

    daemon = node.start(*arguments, env=env, until="Waiting for the HNS network")
    with node.relay.lock:
        node.hns.add_network("Calico", is_overlay=True, subnets=subnets(n2="10.244.2.0/24"))
        add_pod(node.hns, "10.244.1.2", name="Calico_ep", network="Calico")
    daemon.wait_for_log("The rules are in place")

    [balancer] = node.hns.balancers.values()
    assert (balancer.is_dsr, balancer.source_vip) == (True, bytes([10, 244, 1, 2]))
    anchors = [each for each in node.hns.endpoints.values() if each.mac == HOST_MAC]
    assert {each.provider for each in anchors} == {bytes([192, 168, 0, 1])}
    probe = container["readinessProbe"]["httpGet"]
    assert get(probe["port"], probe["path"], "192.168.0.1")[0] == 200


def test_it_runs_as_a_windows_service(node):
    command = [PYTHON, "-m", "proxy", "--windows-service", *FLAGS]
    node.wine.run("sc", "delete", "kube-proxy")
    assert node.wine.run("sc", "create", "kube-proxy", "binpath=", " ".join(command))[0] == 0
    try:
        assert node.wine.run("net", "start", "kube-proxy")[0] == 0
        node.wait_for_pool("10.244.2.11")
        assert get(10256, "/livez")[0] == 200
    finally:
        stopped = node.wine.run("net", "stop", "kube-proxy")
        node.wine.run("sc", "delete", "kube-proxy")
    assert stopped[0] == 0, stopped
    wait_until(lambda: get(10256, "/livez")[0] == 0, "the service to end")
    assert node.pools() == {CLUSTER_IP: ["10.244.2.11"]}

    status, output = node.wine.run(*command)
    assert (status, "did not start this process as a service" in output) == (1, True), output
