"""The guides' way from upstream's proxy to this one and back. Each test follows the last."""

import json
import re

import pytest

from e2e.kind import manual
from e2e.kind.api import wait_for
from e2e.kind.commands import CommandError
from e2e.kind.proxies import NAMESPACE, deploy_upstream, wait_for_mode
from e2e.kind.traffic import lossless_traffic

GUIDE = "run-in-a-cluster"
OURS, UPSTREAM = "ours", "upstream"


@pytest.fixture(scope="module")
def reader(cluster, api, nodes, services, upstream_image, tmp_path_factory):
    deploy_upstream(cluster, api, upstream_image)
    reader = manual.Reader(tmp_path_factory.mktemp("home"), cluster.kubeconfig, nodes[-1].name)
    yield reader
    reader.paste(f"helm uninstall kube-proxy-py -n {NAMESPACE} --ignore-not-found")


@pytest.fixture
def traffic(reader, services, insiders, outsiders):
    return lossless_traffic(services, insiders, outsiders)


@pytest.fixture
def wait_for_proxies(cluster, api, nodes):
    def running():
        pods = api.pods(NAMESPACE, "k8s-app=kube-proxy")
        return {pod.spec.node_name: pod for pod in pods if pod.status.phase == "Running"}

    def has_synced(pod, proxy):
        if not pod or pod.metadata.deletion_timestamp:
            return False
        if (pod.spec.containers[0].image == manual.IMAGE) != (proxy == OURS):
            return False
        assert pod.status.container_statuses[0].restart_count == 0
        if proxy == OURS:
            return "The rules are in place" in api.log(pod)
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod.metadata.name}:10256/proxy/healthz"
        try:
            # It is healthy even before its first sync.
            health = json.loads(cluster.kubectl("get", "--raw", path))
        except CommandError:
            return False
        return not health["lastUpdated"].startswith("0001")

    def wait(mode, *proxies):
        """Until each node's proxy is the one given, and has written that mode's rules."""
        for node, proxy in zip(nodes, proxies, strict=True):
            wait_for(
                lambda node=node, proxy=proxy: has_synced(running().get(node.name), proxy),
                f"{proxy} on {node.name}",
            )
        wait_for_mode(cluster, mode)

    return wait


@pytest.fixture
def doctor(api, nodes):
    """Its pod on the node of the trial."""

    def find():
        pods = api.pods(NAMESPACE, "app.kubernetes.io/name=kube-proxy-py-doctor")
        [pod] = (each for each in pods if each.spec.node_name == nodes[-1].name)
        return pod

    return find


def diagnose(api, pod, *options):
    command = ["kube-proxy-sim", "doctor", "--output=json", "--fail-on=never", *options]
    findings = json.loads(api.execute(pod, command))["findings"]
    return [each for each in findings if each["severity"] != "note"]


def test_doctor_watches_upstream_and_finds_a_planted_fault(reader, cluster, api, nodes, doctor):
    [install] = manual.commands(GUIDE, "Watch")
    said = reader.paste(install)
    pod = doctor()
    assert f"[pod/{pod.metadata.name}/doctor] " in said
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod.metadata.name}:10270/proxy/metrics"
    metrics = cluster.kubectl("get", "--raw", path)
    assert 'proxy_info{implementation="upstream",mode="iptables"} 1' in metrics
    assert 'findings_by_severity{severity="error"} 0' in metrics
    assert "-A KUBE-SERVICES" in api.execute(pod, ["kube-proxy-sim", "collect"])

    rule = ("FORWARD", "--protocol=tcp", "--dport=8080", "--jump=DROP")
    nodes[-1].run("iptables", "--insert", *rule)
    try:
        assert [each["code"] for each in diagnose(api, pod)] == ["firewall-drop"]
    finally:
        nodes[-1].run("iptables", "--delete", *rule)


def test_kubectl_debug_collects_a_dump(reader, api):
    _, debug = manual.commands("debug-a-node", "Collect a dump")
    name = re.search(r"node-debugger-\S+", reader.paste(debug))[0]

    def pod():
        return api.core.read_namespaced_pod(name, "default")

    try:
        wait_for(lambda: pod().status.phase in ("Succeeded", "Failed"), "collect")
        dump = reader.paste(f"kubectl logs {name}")
        assert pod().status.phase == "Succeeded", dump
    finally:
        reader.paste(f"kubectl delete pod {name}")
    assert "-A KUBE-SERVICES" in dump or "table ip kube-proxy" in dump
    assert "not collected" not in dump


def test_a_trial_on_one_node_and_its_end_lose_nothing(
    reader, api, traffic, wait_for_proxies, doctor
):
    prepare, forward, back = manual.commands(GUIDE, "Try it on one node")
    with traffic:
        reader.paste(prepare)
        reader.paste(forward)
        wait_for_proxies("iptables", UPSTREAM, OURS)
        assert diagnose(api, doctor(), "--probe") == []
        reader.paste(back)
        wait_for_proxies("iptables", UPSTREAM, UPSTREAM)


def test_the_scheduler_keeps_the_proxies_apart(reader, api, nodes):
    reader.paste(
        f"helm upgrade kube-proxy-py deploy/chart -n {NAMESPACE} --reuse-values --set stage=all"
    )

    def refusals():
        pods = api.pods(NAMESPACE, "app.kubernetes.io/name=kube-proxy-py")
        conditions = [each for pod in pods for each in pod.status.conditions or ()]
        return sum("anti-affinity" in (each.message or "") for each in conditions)

    wait_for(lambda: refusals() == len(nodes), "the scheduler to refuse each pod")


def test_moving_every_node_loses_nothing(reader, traffic, wait_for_proxies):
    [move] = manual.commands(GUIDE, "Move every node")
    with traffic:
        reader.paste(move)
        wait_for_proxies("iptables", OURS, OURS)


def test_a_change_of_mode_loses_nothing(reader, traffic, wait_for_proxies):
    check, diff = manual.commands("change-mode", "Check")
    [switch] = manual.commands("change-mode", "Switch")
    reader.paste(check)
    with pytest.raises(CommandError, match=r"(?s)exited with 1:.*NodePort on loopback"):
        reader.paste(diff)
    with traffic:
        reader.paste(switch)
        wait_for_proxies("nftables", OURS, OURS)


def test_rolling_back_loses_nothing(reader, traffic, wait_for_proxies):
    [back] = manual.commands(GUIDE, "Roll back")
    with traffic:
        reader.paste(back)
        wait_for_proxies("nftables", UPSTREAM, UPSTREAM)


def test_a_change_of_image_and_its_undoing_lose_nothing(reader, traffic, wait_for_proxies):
    forward, back = manual.commands(GUIDE, "Change only the image")
    with traffic:
        reader.paste(forward)
        wait_for_proxies("nftables", OURS, OURS)
        reader.paste(back)
        wait_for_proxies("nftables", UPSTREAM, UPSTREAM)
