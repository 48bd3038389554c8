"""The chart on a real API server, and its pods beside kubeadm's. The tests play the kubelet."""

import json
from contextlib import suppress

import pytest
import yaml

from e2e.kind import manifests, manual
from e2e.kind.commands import CommandError, run
from e2e.lab.control_plane import API_ADDRESS, API_PORT
from e2e.lab.lab import PROGRAMS
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import wait_until
from tests.support.daemon_lab import NODE, POD, WEB, complaints, web
from tests.support.pod import Pod

DNS = probe(POD, "10.96.0.53", 53, "UDP")
PROBES = (WEB, DNS, probe(NODE, "10.96.0.10", 80), probe("203.0.113.9", "192.168.0.1", 30080))
OWN_CONFIG = ("config.conntrack.maxPerCore=0", f"apiServer.host={API_ADDRESS}")
WINDOWS = (
    "windows.enabled=true",
    "windows.image.repository=windows",
    "windows.config.winkernel.networkName=Calico",
)


def kubeadms_documents(control_plane, mode=""):
    text = run(
        *("kubeadm", "init", "phase", "addon", "kube-proxy", "--print-manifest"),
        f"--kubeconfig={control_plane.admin_kubeconfig}",
        f"--control-plane-endpoint={API_ADDRESS}:{API_PORT}",
        f"--apiserver-advertise-address={API_ADDRESS}",
        *("--pod-network-cidr=10.244.0.0/16", "--kubernetes-version=v1.34.0"),
    )
    # That limit is the whole machine's.
    text = text.replace("maxPerCore: null", "maxPerCore: 0").replace('mode: ""', f'mode: "{mode}"')
    return [each for each in yaml.safe_load_all(text) if each]


def kubectl(control_plane, *arguments, documents=()):
    kubeconfig = f"--kubeconfig={control_plane.admin_kubeconfig}"
    return run("kubectl", kubeconfig, *arguments, given=yaml.safe_dump_all(documents))


class Node:
    """A node of a kubeadm cluster that has the chart installed."""

    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.chart = manifests.render_chart("stage=trial")
        dns = service("dns", "10.96.0.53", port=53, protocol="UDP")
        lab.apply(*web(), dns, endpoint_slice("dns", [endpoint("10.244.2.12")], protocol="UDP"))

    def configure(self, mode):
        self.documents = [*kubeadms_documents(self.lab.control_plane, mode), *self.chart]
        kinds = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
        self.lab.apply(*(each for each in self.documents if each["kind"] in kinds))

    def run(self, proxy):
        """In place of the one that runs."""
        if old := self.lab.proxies.get(NODE):
            old.stop()
        if proxy == "ours":
            pod = Pod(self.lab, self.documents, self.folder)
            assert pod.start(pod.spec["initContainers"][0]).wait() == 0
        else:
            programs = {"/usr/local/bin/kube-proxy": PROGRAMS["upstream"]}
            pod = Pod(self.lab, self.documents, self.folder, "kube-proxy", programs)
        process = self.lab.proxies[NODE] = pod.start(pod.spec["containers"][0])
        if proxy == "ours":
            process.wait_for_log("The rules are in place")
        self.lab.settle()
        return process


@pytest.mark.parametrize(
    "modes",
    [
        pytest.param(["", ""], id="a trial"),
        pytest.param(["", "", "nftables"], id="a change of mode"),
        pytest.param(["nftables", "nftables", "iptables"], id="and back", marks=pytest.mark.slow),
        pytest.param(
            ["ipvs", "ipvs"], id="ipvs", marks=[pytest.mark.full_kernel, pytest.mark.slow]
        ),
    ],
)
def test_no_step_forward_or_back_loses_a_connection(lab, tmp_path, modes):
    """Upstream runs in the first mode, ours in each of the rest, and then upstream in the last."""
    way = [*(("ours", mode) for mode in modes[1:]), ("upstream", modes[-1])]
    node = Node(lab, tmp_path)
    node.configure(modes[0])
    node.run("upstream")
    with lab.stream(*PROBES) as stream, lab.flow(WEB) as connection, lab.flow(DNS) as flow:
        for proxy, mode in way:
            node.configure(mode)
            process = node.run(proxy)
            assert lab.http_get(NODE, 10249, "/proxyMode")[2] == (mode or "iptables")
            stream.wait_for(10 * len(PROBES))
            assert stream.failures == []
            assert connection.ask().verdict == flow.ask().verdict == "delivered"
            if proxy == "ours":
                assert [x for x in complaints(process) if "No proxy mode is set" not in x] == []


@pytest.mark.slow
def test_a_way_back_that_changes_mode_would_lose_connections(lab, tmp_path):
    node = Node(lab, tmp_path)
    node.configure("nftables")
    node.run("ours")
    node.configure("")
    with lab.stream(*PROBES) as stream:
        node.run("upstream")
    assert stream.failures


def test_doctors_pod_watches_upstream_with_its_own_account_and_privileges(lab, tmp_path):
    node = Node(lab, tmp_path)
    node.configure("")
    node.run("upstream")
    pod = Pod(lab, node.documents, tmp_path, "kube-proxy-py-doctor")
    [container] = pod.spec["containers"]
    doctor = pod.start(container)

    def get(path):
        with suppress(ConnectionRefusedError):
            status, _, text = lab.http_get(NODE, 10270, path, "192.168.0.1")
            return status == 200 and text

    for kind in ("readinessProbe", "livenessProbe"):
        doctor.wait_until(lambda kind=kind: get(container[kind]["httpGet"]["path"]), kind)
    metrics = get("/metrics")
    assert 'proxy_info{implementation="upstream",mode="iptables"} 1' in metrics
    assert 'rounds_total{result="done"} 1' in metrics
    assert "kubeproxy_doctor_services 0" not in metrics
    for severity in ("error", "warning"):
        assert f'findings_by_severity{{severity="{severity}"}} 0' in metrics
    assert doctor.stop() == 0


@pytest.mark.slow
def test_the_pod_serves_a_cluster_that_never_had_a_proxy(lab, tmp_path):
    settings = (f"apiServer.port={API_PORT}", "proxy.serviceMetrics=true")
    documents = manifests.render_chart("stage=all", *OWN_CONFIG, *settings)
    lab.apply(*web(), *documents)
    pod = Pod(lab, documents, tmp_path)
    assert pod.start(pod.spec["initContainers"][0]).wait() == 0
    lab.proxies[NODE] = pod.start(pod.spec["containers"][0])
    lab.settle()
    assert lab.send(WEB).verdict == "delivered"
    counted = 'service_connections_total{namespace="default",outcome="forwarded"'
    wait_until(lambda: counted in lab.http_get(NODE, 10249, "/metrics")[2], "the count")


def test_the_api_server_knows_every_field(control_plane):
    settings = ("doctor.toMode=nftables", "monitoring.dashboard=true", "image.pullSecrets={a}")
    documents = manifests.render_chart("stage=all", *OWN_CONFIG, *WINDOWS, *settings)
    options = ("--dry-run=server", "--server-side", "--force-conflicts", "--validate=strict")
    said = kubectl(control_plane, "apply", *options, "-f-", documents=documents)
    assert said.count("serverside-applied") == len(documents)


def test_helm_installs_only_beside_the_clusters_config_map(control_plane, tmp_path):
    [block] = manual.commands("run-in-a-cluster", "Watch")
    install = block.partition(" &&")[0]  # The rest would wait for a controller.
    reader = manual.Reader(tmp_path, control_plane.admin_kubeconfig, NODE)
    config_map = manifests.only("ConfigMap", kubeadms_documents(control_plane))
    earlier = manifests.render_chart("stage=all")
    kubectl(control_plane, "delete", "--ignore-not-found", "-f-", documents=[config_map, *earlier])
    with pytest.raises(CommandError, match="kube-system has no ConfigMap kube-proxy that holds"):
        reader.paste(install)

    kubectl(control_plane, "create", "-f-", documents=[config_map])
    reader.paste(install)
    found = json.loads(reader.paste("kubectl -n kube-system get daemonsets -o json"))["items"]
    reader.paste("helm uninstall kube-proxy-py -n kube-system")
    assert [each["metadata"]["name"] for each in found] == ["kube-proxy-py-doctor"]
