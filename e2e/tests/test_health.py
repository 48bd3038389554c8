"""Health replies have the codes, headers and bodies of upstream's binary."""

import re
import subprocess
import sys
from contextlib import contextmanager

from e2e.lab.objects import probe
from e2e.lab.waiting import wait_until
from proxy.status.probe import SOCKET_VARIABLE
from tests.support.side_by_side import (
    HEALTH_CHECK_PORT,
    OURS,
    UPSTREAM,
    balanced_service,
    slices_on_both,
    start_both,
)

HEALTH_PORT = 10256
NODE_IPS = ("192.168.0.{n}", "fd00:192:168::{n}")


def reply(lab, node, port, path, address):
    """With its times blanked. None if the port is closed."""
    try:
        code, headers, body = lab.http_get(node, port, path, address.format(n=node[-1]))
    except (ConnectionRefusedError, ConnectionResetError):
        return None
    assert int(headers.pop("Content-Length")) == len(body)
    assert re.fullmatch(r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", headers.pop("Date"))
    return code, headers, re.sub(r"2\d{3}-\d\d-\d\dT[\d:]{8}(\.\d{0,8}[1-9])?Z", "TIME", body)


def assert_both_answer(lab, code, port, path="/", showing=""):
    """Wait until each proxy gives that code (None: closed) in each family, then compare them."""
    for address in NODE_IPS:

        def awaited(node, address=address):
            found = reply(lab, node, port, path, address)
            is_awaited = code is None if found is None else found[0] == code and showing in found[2]
            return is_awaited and [found]

        ours, upstream = (
            wait_until(lambda node=node: awaited(node), f"{code} from {node} port {port}{path}")
            for node in (OURS, UPSTREAM)
        )
        assert ours == upstream


def test_healthz_and_livez_follow_the_nodes_eligibility(lab):
    start_both(lab)
    for path, code in (("/healthz", 200), ("/livez", 200), ("/healthz/", 404), ("/", 404)):
        assert_both_answer(lab, code, HEALTH_PORT, path, showing="IPv6" * (code == 200))
    drained = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    for taints, code in ((drained, 503), (None, 200)):
        for node in lab.nodes:
            lab.api.patch("Node", node, {"spec": {"taints": taints}})
        assert_both_answer(lab, code, HEALTH_PORT, "/healthz")
        assert_both_answer(lab, 200, HEALTH_PORT, "/livez")


def test_a_dual_stack_health_check_port_follows_its_service_to_the_end(lab):
    lab.apply(balanced_service())
    start_both(lab)
    assert_both_answer(lab, 503, HEALTH_CHECK_PORT)
    lab.apply(*slices_on_both(pods=(11, 12)))
    assert_both_answer(lab, 200, HEALTH_CHECK_PORT, "/any/path", showing='"localEndpoints": 2')
    lab.apply(*slices_on_both(ready=False, serving=True, terminating=True))
    assert_both_answer(lab, 503, HEALTH_CHECK_PORT)
    for node in lab.nodes:
        still_served = probe("203.0.113.9", "198.51.100.1", 80, via=node)
        assert lab.send(still_served).destination == f"10.244.{node[-1]}.11:8080"
    lab.api.delete("Service", "default/web")
    assert_both_answer(lab, None, HEALTH_CHECK_PORT)


@contextmanager
def table_seized(host, name="kube-proxy"):
    """The kernel refuses all writes to a table that another live process owns."""
    with host.entered():
        owner = subprocess.Popen(["nft", "-i"], stdin=subprocess.PIPE, text=True, bufsize=1)
    with owner:
        table = f"table ip {name}"
        owner.stdin.write(f"add {table}\ndelete {table}; add {table} {{ flags owner; }}\n")
        wait_until(lambda: "owner" in host.run("nft", "list", "ruleset", "ip").stdout, "the owner")
        yield


def test_a_family_that_cannot_sync_fails_every_check_until_it_can(lab):
    lab.apply(balanced_service(), *slices_on_both())
    start_both(lab, "nftables", "--iptables-sync-period=1s")
    assert_both_answer(lab, 200, HEALTH_CHECK_PORT)
    with table_seized(lab.nodes[OURS]), table_seized(lab.nodes[UPSTREAM]):
        lab.apply(*slices_on_both(pods=(12,)))
        for path in ("/livez", "/healthz"):
            assert_both_answer(lab, 503, HEALTH_PORT, path, showing='"healthy":true')
        assert_both_answer(lab, 503, HEALTH_CHECK_PORT)
    assert_both_answer(lab, 200, HEALTH_PORT, "/livez")
    assert_both_answer(lab, 200, HEALTH_CHECK_PORT)


def test_a_second_instance_is_not_ready_while_the_kernel_would_refuse_its_rules(lab, tmp_path):
    def is_ready():
        asked = [*own_socket, sys.executable, "-m", "proxy.status.probe", "/readyz"]
        return subprocess.run(asked, capture_output=True).returncode == 0

    own_socket = ("env", f"{SOCKET_VARIABLE}={tmp_path}/health")
    lab.start_proxy(OURS).wait_for_log("The rules are in place")
    with table_seized(lab.nodes[OURS], "kube-proxy-rehearsal"):
        second = lab.start_proxy(OURS, prefix=own_socket)
        second.wait_until(lambda: second.log.count("would refuse") > 1, "a second refusal")
        assert not is_ready()
    second.wait_until(is_ready, "readiness")
