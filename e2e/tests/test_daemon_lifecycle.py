"""Starting, privileges, bad objects, two instances, and the reasons to exit."""

import os
import socket
import sys

import pytest

from e2e.lab import bulk
from e2e.lab.lab import PROGRAMS
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import wait_until
from tests.support.configs import config_flag
from tests.support.daemon_lab import NODE, POD, WEB, events, metric, start, web

# As in a container that is not privileged.
READ_ONLY_SYSCTLS = ("unshare", "--mount", "sh", "-c")
READ_ONLY_SYSCTLS += ('mount --bind -o ro /proc/sys /proc/sys && exec "$@"', "sh")
NET_ADMIN_ALONE = (*READ_ONLY_SYSCTLS, "setpriv", "--bounding-set=-all,+net_admin")


def ruleset(lab):
    return lab.nodes[NODE].run("nft", "list", "ruleset").stdout


def test_bad_objects_are_named_once_and_the_rest_is_served(lab):
    shared = {"externalIPs": ["198.51.100.7"]}
    lab.apply(*web(), service("first", "10.96.0.11", **shared))
    lab.apply(service("second", "10.96.0.12", **shared))
    lab.apply(endpoint_slice("first", [endpoint("10.244.2.12")]))
    lab.apply(endpoint_slice("second", [endpoint("10.244.2.11")]))
    odd_slice = endpoint_slice("odd", [endpoint("10.244.2.999"), endpoint("10.244.2.11")])
    bulk.load(lab.control_plane, [service("odd", "10.96.0.13", externalIPs=["nowhere"]), odd_slice])
    proxy = start(lab)
    lab.settle()

    addresses = ["10.96.0.10", "198.51.100.7", "10.96.0.12", "10.96.0.13"]
    outcomes = lab.send_all(probe(POD, address, 80) for address in addresses)
    assert [each.destination for each in outcomes] == [
        f"10.244.2.{host}:8080" for host in (11, 12, 11, 11)
    ]
    proxy.wait_for_log("The rules are in place")  # The log has a thread of its own.
    warnings = [line for line in proxy.log.splitlines() if line.startswith("W")]
    named = {"default/odd": "nowhere", "default/odd-ipv4": "2.999", "default/second": "first"}
    assert len(warnings) == len(named)
    for key, detail in named.items():
        assert any(f'"{key}"' in line and detail in line for line in warnings)
    [conflict] = wait_until(lambda: events(lab, "AddressConflict"), "the Event")
    assert conflict["regarding"]["name"] == "second"
    assert [event["regarding"]["name"] for event in events(lab, "Starting")] == [NODE]


def test_a_health_check_port_that_is_taken_gives_an_event(lab):
    spec = {"externalTrafficPolicy": "Local", "healthCheckNodePort": 30999}
    lab.apply(service("lb", "10.96.0.11", ingress=["198.51.100.7"], **spec))
    with lab.nodes[NODE].entered():
        squatter = socket.create_server(("", 30999))
    with squatter:
        start(lab)
        [event] = wait_until(lambda: events(lab, "FailedToStartServiceHealthcheck"), "the Event")
    assert (event["regarding"]["name"], event["type"]) == ("lb", "Warning")


def test_after_init_only_net_admin_is_enough(lab):
    lab.apply(*web())
    refused = lab.start_proxy(NODE, prefix=NET_ADMIN_ALONE)
    assert refused.wait() == 1
    assert "nf_conntrack_tcp_timeout_established" in refused.log
    assert "--init-only" in refused.log

    assert lab.start_proxy(NODE, flags=["--init-only"]).wait() == 0
    assert ruleset(lab) == ""

    proxy = start(lab, prefix=NET_ADMIN_ALONE)
    assert lab.send(WEB).verdict == "delivered"
    capabilities = lab.nodes[NODE].run("grep", "CapEff", f"/proc/{proxy.pid}/status").stdout
    assert int(capabilities.split()[1], 16) == 1 << 12
    proxy.wait_for_log("Finished cleaning up")
    assert [line for line in proxy.log.splitlines() if not line.startswith("I")] == []


def test_without_net_admin_it_says_so_in_one_line(lab):
    proxy = lab.start_proxy(NODE, prefix=("setpriv", "--bounding-set=-net_admin"))
    assert proxy.wait() == 1
    [line] = proxy.log.splitlines()
    assert "NET_ADMIN" in line


def test_a_second_instance_stands_by_and_takes_over(lab):
    lab.apply(*web())
    first = start(lab)
    # Its rules differ from the first's, so that any write of its own would show.
    second = lab.start_proxy(NODE, flags=["--masquerade-all", "--bind-address-hard-fail"])
    second.wait_for_log("standing by")
    with lab.stream(WEB) as stream:
        lab.settle()
        assert lab.send(WEB).source == "10.244.1.11"
        assert metric(lab, "sync_proxy_rules_repairs_total") == 0
        first.kill()
        lab.settle()
        stream.wait_for(10)
    assert not stream.failures
    assert lab.send(WEB).source == "192.168.0.1"
    assert lab.http_get(NODE, 10256, "/healthz")[0] == 200


def test_clean_up_refuses_to_run_beside_an_instance(lab):
    lab.apply(*web())
    start(lab)
    cleanup = lab.start(NODE, [*PROGRAMS["ours"], "--cleanup"])
    assert cleanup.wait() == 1
    assert "is running on this node" in cleanup.log
    assert lab.send(WEB).verdict == "delivered"


NEW_IP = {"status": {"addresses": [{"type": "InternalIP", "address": "192.168.0.99"}]}}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda api: api.patch("Node", NODE, NEW_IP), "IPs changed"),
        (lambda api: api.delete("Node", NODE), "the Node was deleted"),
    ],
    ids=["new IP", "deleted"],
)
def test_it_exits_when_its_node_changes_and_leaves_the_rules(lab, change, reason):
    lab.apply(*web())
    proxy = start(lab)
    change(lab.api)
    assert proxy.wait() == 1
    assert reason in proxy.log
    assert lab.send(WEB).verdict == "delivered"


def test_a_new_zone_and_a_drain_take_effect_without_a_restart(lab):
    hinted = [
        endpoint(f"10.244.{n}.12", f"node-{n}") | {"hints": {"forZones": [{"name": f"zone-{n}"}]}}
        for n in (1, 2)
    ]
    lab.apply(service("web", "10.96.0.10"), endpoint_slice("web", hinted))
    proxy = start(lab)

    def reached():
        return {outcome.destination for outcome in lab.send_all([WEB] * 20)}

    assert (reached(), lab.http_get(NODE, 10256, "/healthz")[0]) == ({"10.244.1.12:8080"}, 200)
    labels = {"topology.kubernetes.io/zone": "zone-2"}
    taints = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    lab.api.patch("Node", NODE, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
    proxy.wait_until(lambda: reached() == {"10.244.2.12:8080"}, "the other zone's endpoint")
    assert lab.http_get(NODE, 10256, "/healthz")[0] == 503


def test_it_exits_when_its_config_file_is_edited(lab, tmp_path):
    config = (
        "mode: nftables\nconntrack: {maxPerCore: 0}\n"
        f"clientConnection: {{kubeconfig: {lab.control_plane.kubeconfig}}}\n"
    )
    proxy = start(lab, flags=[config_flag(tmp_path, config)])
    config_flag(tmp_path, config + "oomScoreAdj: 0\n")
    assert proxy.wait() == 1
    assert "config.conf was updated" in proxy.log


def test_with_its_log_blocked_it_goes_on_syncing_and_ends_on_sigterm(lab, tmp_path):
    os.mkfifo(pipe := tmp_path / "log")
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        while unread.write(b"x" * 4096):
            pass
        proxy = start(lab, flags=["-v=4"], prefix=("sh", "-c", f'exec "$@" 2> {pipe}', "sh"))
        lab.apply(*web())
        lab.settle()
        assert lab.send(WEB).verdict == "delivered"
        assert proxy.stop() == 0


def test_it_starts_and_stops_as_kops_runs_it(lab, tmp_path):
    runner = (sys.executable, "-c", "from proxy.go_runner import main; main()")
    prefix = (*runner, f"--log-file={tmp_path}/kube-proxy.log", "--also-stdout")
    proxy = start(lab, flags=["--oom-score-adj=-998", "--v=2"], prefix=prefix)
    proxy.wait_for_log("The rules are in place")
    assert proxy.stop() == 0
    assert (tmp_path / "kube-proxy.log").read_text() == proxy.log
