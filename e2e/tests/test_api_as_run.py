"""The API server behind balancers, overloaded, old and refusing, beside upstream's kube-proxy."""

import json
import re
import time
from contextlib import closing, suppress

import pytest

from e2e import binaries
from e2e.lab import balancer
from e2e.lab.api import Api, ApiError
from e2e.lab.control_plane import ADMIN_TOKEN, API_ADDRESS
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.process import Process
from e2e.lab.relay import Relay
from e2e.lab.waiting import wait_until
from proxy.cluster.objects import HEADLESS_LABEL, PROXY_NAME_LABEL
from tests.support.daemon_lab import NODE, POD, WEB, complaints, metric, start, web
from tests.support.side_by_side import OURS, UPSTREAM, start_both

RBAC = "rbac.authorization.k8s.io"


def health(lab, node, path):
    with suppress(ConnectionError):
        return lab.http_get(node, 10256, path)[0]


def web_page(lab):
    return json.loads(lab.http_get(OURS, 10249, "/debug/services/default/web")[2])


def is_up_to_date(lab):
    return web_page(lab)["families"]["IPv4"]["upToDate"]


def as_account(lab, tmp_path, *resources):
    """The flag for a new ServiceAccount, which may list and watch only those."""
    name = {"name": tmp_path.name.lower().replace("_", "-")}
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", **name},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", **name}],
    }
    lab.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": name},
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": name, "rules": rules},
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRoleBinding", "metadata": name, **binding},
    )
    path = f"/api/v1/namespaces/default/serviceaccounts/{name['name']}"
    token = lab.api.request("POST", f"{path}/token", {"spec": {}})["status"]["token"]
    config = json.loads(lab.control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return f"--kubeconfig={tmp_path / 'kubeconfig'}", path


def test_a_role_without_endpoint_slices_fails_health_as_upstreams_does(lab, tmp_path):
    flag, _ = as_account(lab, tmp_path, "nodes", "services", "servicecidrs")
    for node, program in ((OURS, "ours"), (UPSTREAM, "upstream")):
        lab.start_proxy(node, program, flags=[flag, "--iptables-sync-period=1s"])
    assert wait_until(lambda: health(lab, OURS, "/readyz"), "the health port") == 503
    asked = [(node, path) for node in (OURS, UPSTREAM) for path in ("/livez", "/healthz")]
    wait_until(lambda: {health(lab, *each) for each in asked} == {503}, "ill health", timeout=20)
    assert 'cannot list resource "endpointslices"' in lab.http_get(OURS, 10256, "/readyz")[2]

    as_account(lab, tmp_path, "nodes", "services", "servicecidrs", "endpointslices")
    lab.settle(OURS)
    wait_until(lambda: health(lab, OURS, "/readyz") == health(lab, OURS, "/livez") == 200, "health")


@pytest.mark.slow
def test_with_its_token_revoked_it_no_longer_claims_to_be_up_to_date(lab, tmp_path):
    flag, account = as_account(lab, tmp_path, "*")
    lab.apply(*web())
    start(lab, flags=[flag])
    assert is_up_to_date(lab)
    lab.api.request("DELETE", account)
    # The server remembers a token's verdict for 10 s, and doesn't end a watch that it has begun.
    wait_until(lambda: not is_up_to_date(lab), "a doubt", timeout=45)
    page = web_page(lab)
    assert "answered 401" in page["doubts"][0]
    wait_until(lambda: web_page(lab)["secondsSinceApiContact"] > 45, "the age to grow", timeout=50)
    assert metric(lab, "api_contact_age_seconds") > 45
    assert health(lab, OURS, "/livez") == 200  # A restart would not help, and the rules still work.


@pytest.mark.slow
@pytest.mark.parametrize(("idle_seconds", "keeps_connections"), [(35, True), (20, False)])
def test_a_quiet_cluster_behind_a_balancer_is_listed_once(lab, idle_seconds, keeps_connections):
    def connections():
        found = lab.nodes[OURS].run("ss", "-Htn", "state", "established", f"dport {balancer.PORT}")
        return {line.split()[2] for line in found.stdout.splitlines()}

    balancer.start_balancer(lab, idle_seconds)
    lab.apply(*web())
    start_both(lab, "nftables", balancer.FLAG, "-v=2")
    before, end = connections(), time.monotonic() + 150
    while time.monotonic() < end:
        assert is_up_to_date(lab)
        time.sleep(0.25)
    # The server's own count won't do: it lists Services itself, to check their NodePorts.
    listed = re.findall(r'"Listed" kind="(\w+)"', lab.proxies[OURS].log)
    assert sorted(listed) == ["EndpointSlice", "Node", "Service", "ServiceCIDR"]
    assert complaints(lab.proxies[OURS]) == []
    assert len(before & connections()) == (4 if keeps_connections else 0)
    lab.settle()


@pytest.mark.slow
def test_dead_connections_that_stay_open_are_noticed_no_later_than_by_upstream(lab):
    with closing(Relay(lab.control_plane)) as relay:
        start_both(lab, "nftables", f"--master={relay.url}")
        relay.silence()
        silenced, seconds = time.monotonic(), {}
        lab.apply(*web())

        def both_serve():
            for node in (OURS, UPSTREAM):
                if lab.send(probe(node, "10.96.0.10", 80)).verdict == "delivered":
                    seconds.setdefault(node, time.monotonic() - silenced)
            return len(seconds) == 2

        wait_until(both_serve, "both proxies to catch up", timeout=90)
    print(f"ours {seconds[OURS]:.1f} s, upstream {seconds[UPSTREAM]:.1f} s")
    assert seconds[OURS] <= seconds[UPSTREAM]


@pytest.mark.parametrize("fails", ["{ query -m sub watch=true }", "TRUE"], ids=["watches", "all"])
def test_gateway_timeouts_bring_no_costlier_list(lab, fails):
    rule = f"http-request return status 504 if {{ path_end /services }} {fails}"
    haproxy = balancer.start_balancer(lab, http_rule=rule)
    proxy = lab.start_proxy(NODE, flags=[balancer.FLAG])
    proxy.wait_until(lambda: haproxy.log.count("504 /api/v1/services") >= 3, "three timeouts")
    lists = re.findall(r"^(\d+) /api/v1/services(?!.*watch).*Version=(\d*)$", haproxy.log, re.M)
    assert set(lists) == {("504", "0")} if fails == "TRUE" else lists == [("200", "0")]


@pytest.mark.slow
def test_it_serves_under_the_oldest_api_server(lab):
    if not binaries.OLDEST_API_SERVER.exists():
        pytest.skip("`python -m e2e.binaries` installs the oldest API server")
    control_plane, port = lab.control_plane, 6444
    command = [binaries.OLDEST_API_SERVER, *control_plane.apiserver.command[1:]]
    command += [f"--secure-port={port}", "--etcd-prefix=/oldest"]
    lab.processes.append(server := Process("oldest kube-apiserver", control_plane.host, command))
    api = Api(API_ADDRESS, port, control_plane.certificate, ADMIN_TOKEN)

    def is_ready():
        with suppress(OSError, ApiError):
            return api.request("GET", "/readyz")

    server.wait_until(is_ready, "the API server")
    assert api.request("GET", "/version")["minor"] == "30"
    headless = service("headless", "10.96.0.11")
    headless["spec"] |= {"clusterIP": "None", "clusterIPs": ["None"]}
    api.apply(lab.cluster.documents["Node", NODE], headless)
    proxy = lab.start_proxy(NODE, flags=[f"--master=https://{API_ADDRESS}:{port}"])
    proxy.wait_for_log("The rules are in place")
    lab.apply(*web())  # For its endpoints' servers.
    api.apply(*web())
    proxy.wait_until(lambda: lab.send(WEB).verdict == "delivered", "the new Service")
    assert is_up_to_date(lab)
    assert complaints(proxy) == []


def test_the_nodes_ips_may_change_order_and_gain_a_family(lab):
    def set_ips(*ips):
        addresses = [{"type": "InternalIP", "address": ip} for ip in ips]
        lab.api.patch("Node", NODE, {"status": {"addresses": addresses}})

    def is_served(ip):
        return lab.send(probe(POD, ip, 30080)).verdict == "delivered"

    ours, other, ipv6 = "192.168.0.1", "192.168.0.77", "fd00:192:168::77"
    lab.apply(*web())
    set_ips(ours, other)
    proxy = start(lab, flags=["--nodeport-addresses=primary"])
    assert is_served("fd00:192:168::1")  # With no IP of its family, every address is.
    for _ in range(5):
        set_ips(ours, other)
        set_ips(other, ours)
    set_ips(ipv6, other, ours)
    proxy.wait_until(lambda: not is_served("fd00:192:168::1"), "the new IP to be used")
    assert is_served(ours)
    set_ips(ipv6, other)
    assert proxy.wait() == 1


def test_each_label_filters_only_its_own_kind(lab):
    cases = {
        "10.96.0.11": ({HEADLESS_LABEL: ""}, {}, True),
        "10.96.0.12": ({PROXY_NAME_LABEL: "x"}, {}, False),
        "10.96.0.13": ({}, {HEADLESS_LABEL: ""}, False),
        "10.96.0.14": ({}, {PROXY_NAME_LABEL: "x"}, True),
    }
    for n, (ip, (of_service, of_slice, _)) in enumerate(cases.items()):
        front, back = service(f"s{n}", ip), endpoint_slice(f"s{n}", [endpoint("10.244.2.11")])
        front["metadata"]["labels"] = of_service
        back["metadata"]["labels"] |= of_slice
        lab.apply(front, back)
    start(lab)
    served = [lab.send(probe(POD, ip, 80)).verdict == "delivered" for ip in cases]
    assert served == [is_served for _, _, is_served in cases.values()]
