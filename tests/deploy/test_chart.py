"""What the chart renders, and what it refuses."""

import json
import re
import shutil

import pytest
import yaml

import proxy
from e2e.kind.commands import CommandError, run
from e2e.kind.manifests import CHART, ROOT, named, render_chart
from proxy.status.catalog import metrics_of

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="needs helm on PATH")
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")

OWN_CONFIG = ("stage=all", "config.clusterCIDR=10.244.0.0/16", "apiServer.host=api.example")
MONITORING = ("monitoring.podMonitor=true", "monitoring.alerts=true", "monitoring.dashboard=true")
WINDOWS = (
    "windows.enabled=true",
    "windows.image.repository=windows",
    "windows.config.winkernel.networkName=Calico",
)


@pytest.fixture(scope="module")
def everything():
    return render_chart(*OWN_CONFIG, *MONITORING, *WINDOWS, "proxy.serviceMetrics=true")


def template(documents, name="kube-proxy-py"):
    return named("DaemonSet", name, documents)["spec"]["template"]


def in_kustomize(path):
    return list(yaml.safe_load_all((ROOT / "deploy" / path).read_text()))


def test_helm_finds_no_fault():
    settings = ",".join(("image.repository=image", *OWN_CONFIG, *MONITORING, *WINDOWS))
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, f"--set={settings}")


def test_it_has_the_projects_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == proxy.__version__


def test_watching_installs_only_doctor_which_may_write_nothing():
    documents = render_chart()
    assert {each["metadata"]["name"] for each in documents} == {"kube-proxy-py-doctor"}
    rules = named("ClusterRole", "kube-proxy-py-doctor", documents)["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"list", "watch"}
    pod = template(documents, "kube-proxy-py-doctor")
    assert "k8s-app" not in pod["metadata"]["labels"]
    assert not [each for each in pod["spec"]["volumes"] if "hostPath" in each]


def test_the_way_back_is_open_without_doctor():
    assert render_chart("stage=watch", "doctor.enabled=false") == []


def test_a_trial_has_upstreams_label_and_settings_and_only_the_labelled_nodes():
    documents = render_chart("stage=trial", "proxy.nodeSelector.pool=a")
    pod = template(documents)
    assert pod["metadata"]["labels"]["k8s-app"] == "kube-proxy"
    assert pod["spec"]["volumes"][0]["configMap"] == {"name": "kube-proxy"}
    wanted = {"kubernetes.io/os": "linux", "kube-proxy-py": "yes", "pool": "a"}
    assert pod["spec"]["nodeSelector"] == wanted
    assert "ConfigMap" not in {each["kind"] for each in documents}


def test_upstreams_pod_matches_every_term_so_that_its_end_wakes_the_scheduler(everything):
    avoided = template(everything)["spec"]["affinity"]["podAntiAffinity"]
    [term] = avoided["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["labelSelector"]["matchExpressions"][0]["key"] == "k8s-app"


def test_doctor_asks_a_moved_port_where_the_kubelet_and_prometheus_do():
    documents = render_chart("healthPort=1", "metricsPort=2", "monitoring.podMonitor=true")
    [container] = template(documents, "kube-proxy-py-doctor")["spec"]["containers"]
    wanted = {"--proxy-health=[$(HOST_IP)]:1", "--proxy-metrics=[$(HOST_IP)]:2"}
    assert wanted <= set(container["command"])


def test_a_changed_setting_restarts_the_pods(everything):
    changed = render_chart(*OWN_CONFIG, *MONITORING, "config.mode=ipvs")
    assert template(changed)["metadata"] != template(everything)["metadata"]
    assert "mode: ipvs" in named("ConfigMap", "kube-proxy-py", changed)["data"]["config.conf"]


def test_it_keeps_step_with_the_kustomize_base(everything):
    role = named("ClusterRole", "kube-proxy-py", in_kustomize("base/rbac.yaml"))
    assert named("ClusterRole", "kube-proxy-py", everything)["rules"] == role["rules"]
    for name, folder in (("kube-proxy-py", "base"), ("kube-proxy-py-windows", "windows")):
        ours = template(everything, name)["spec"]
        theirs = template(in_kustomize(f"{folder}/daemonset.yaml"), name)["spec"]
        for field in theirs.keys() - {"containers", "initContainers", "volumes"}:
            assert ours[field] == theirs[field]
        for field in ("args", "resources", "startupProbe", "readinessProbe", "livenessProbe"):
            assert ours["containers"][0].get(field) == theirs["containers"][0].get(field)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["image.repository="], "image.repository: name the image"),
        (["stage=trail"], "stage"),
        (["proxy.serviceMetric=true"], "serviceMetric"),
        (["config.mode=nftables"], "apiServer.host"),
        ([*OWN_CONFIG, "stage=trial"], "a trial uses the cluster's ConfigMap"),
        (["monitoring.alerts=true"], "could never fire"),
        (WINDOWS, "apiServer.host"),
    ],
)
def test_it_names_the_value_that_is_wrong(settings, complaint):
    with pytest.raises(CommandError, match=f"(?s)Error:.*{complaint}"):
        render_chart(*settings)


def test_each_pod_is_scraped_once_at_a_port_that_is_open(everything):
    monitors = [each["spec"] for each in everything if each["kind"] == "PodMonitor"]
    for pod in (each["spec"]["template"] for each in everything if each["kind"] == "DaemonSet"):
        name = pod["metadata"]["labels"]["app.kubernetes.io/name"]
        [monitor] = (x for x in monitors if name in x["selector"]["matchExpressions"][0]["values"])
        [port] = pod["spec"]["containers"][0]["ports"]
        assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    config = named("ConfigMap", "kube-proxy-py", everything)["data"]["config.conf"]
    assert "metricsBindAddress: 0.0.0.0:10249" in config


def alerts(documents):
    groups = named("PrometheusRule", "kube-proxy-py", documents)["spec"]["groups"]
    return [rule for group in groups for rule in group["rules"]]


def panels(documents):
    [text] = named("ConfigMap", "kube-proxy-py-dashboard", documents)["data"].values()
    return [target for panel in json.loads(text)["panels"] for target in panel["targets"]]


def test_every_metric_that_is_asked_for_exists(everything):
    queries = " ".join(each["expr"] for each in (*alerts(everything), *panels(everything)))
    asked = {each.removesuffix("_bucket") for each in re.findall(r"kubeproxy_\w+", queries)}
    page = (ROOT / "docs/reference/doctor.md").read_text().partition("`kubeproxy_doctor_`")[2]
    doctors = {f"kubeproxy_doctor_{name}" for name in re.findall(r"`(\w+)`", page)}
    assert asked <= metrics_of("nftables").keys() | doctors
    assert "kubeproxy_service_connections_total" in asked


@needs_promtool
def test_the_dashboards_queries_parse(everything, tmp_path):
    queries = [each["expr"].replace("$__rate_interval", "5m") for each in panels(everything)]
    rules = [{"record": f"panel{number}", "expr": each} for number, each in enumerate(queries)]
    (tmp_path / "rules").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    assert f"{len(rules)} rules found" in run("promtool", "check", "rules", tmp_path / "rules")


@needs_promtool
def test_each_alert_fires_for_its_fault_and_not_for_a_healthy_node(everything, tmp_path):
    rules = named("PrometheusRule", "kube-proxy-py", everything)["spec"]
    (tmp_path / "alerts.yaml").write_text(yaml.safe_dump(rules))
    cases = shutil.copy(ROOT / "tests/deploy/alert-cases.yaml", tmp_path)
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    fired = re.findall(r'alertname="(\w+)"', (tmp_path / "alert-cases.yaml").read_text())
    assert set(fired) == {each["alert"] for each in alerts(everything)}
