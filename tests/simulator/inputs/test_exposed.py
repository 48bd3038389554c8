"""What a Cluster tells of its input, beyond what the proxy reads."""

import pytest
import yaml

from simulator.inputs import build_cluster, parse
from simulator.model.cluster import InputError
from simulator.model.pods import Basis, ContainerPort, Dns
from tests.support.manifests import (
    applied,
    build,
    endpoint,
    endpoint_slice,
    manifest,
    node,
    pod,
    service,
    targets,
    workload,
)

TEMPLATE = {
    "metadata": {"labels": {"app": "web"}},
    "spec": {"containers": [{"name": "main", "image": "web"}]},
}
ARGO = "argoproj.io/v1alpha1"


def custom(kind, api_version, name="web", **spec):
    return manifest(kind, name, apiVersion=api_version, spec=spec)


def owned(document, kind, name):
    return applied(document, ownerReferences=[{"kind": kind, "name": name}])


def test_a_pod_tells_its_ports_and_dns_settings():
    sidecar = {"name": "dns", "restartPolicy": "Always"}
    spec = {
        "initContainers": [
            {"name": "once", "ports": [{"containerPort": 1}]},
            sidecar | {"ports": [{"containerPort": 53, "protocol": "UDP", "hostPort": 5353}]},
        ],
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["192.0.2.1"], "options": [{"name": "ndots", "value": "2"}]},
        "hostAliases": [{"ip": "192.0.2.7", "hostnames": ["db"]}],
    }
    made = build(workload(pod=spec)).pods["default/web-0"]
    assert made.ports == (
        ContainerPort(8080, "TCP", "http", 0, "", "main", ("spec", "containers", 0, "ports", 0)),
        ContainerPort(53, "UDP", "", 5353, "", "dns", ("spec", "initContainers", 1, "ports", 0)),
    )
    assert made.dns == Dns("None", ("192.0.2.1",), (), {"ndots": "2"}, {"db": ("192.0.2.7",)})
    assert (made.labels, made.owner) == ({"app": "web"}, ("Deployment", "default/web"))


def test_the_pods_of_a_stateful_set_have_names_under_its_service():
    cluster = build(workload(kind="StatefulSet", serviceName="web"), service(clusterIP="None"))
    made = cluster.pods["default/web-0"]
    assert (made.hostname, made.subdomain) == ("web-0", "web")
    listed = cluster.documents["EndpointSlice", "default/web-ipv4-0"]["endpoints"]
    assert [each["hostname"] for each in listed] == ["web-0"]


def test_the_owner_is_the_topmost_workload():
    hashed = {"app": "web", "pod-template-hash": "5d9f"}
    cluster = build(
        owned(pod("a", "n", "10.1.0.2", labels=hashed), "ReplicaSet", "web-5d9f"),
        owned(pod("b", "n", "10.1.0.3"), "Job", "backup-1"),
        owned(workload("backup-1", "Job"), "CronJob", "backup"),
        applied(
            custom("CronJob", "batch/v1", "backup", jobTemplate={"spec": {"template": TEMPLATE}})
        ),
    )
    assert {each.name: each.owner for each in cluster.pods.values()} == {
        "a": ("Deployment", "default/web"),
        "b": ("CronJob", "default/backup"),
    }


@pytest.mark.parametrize(
    ("document", "kind", "count", "is_understood"),
    [
        (custom("Rollout", ARGO, replicas=2, template=TEMPLATE), "Rollout", 2, True),
        (
            custom("CronJob", "batch/v1", jobTemplate={"spec": {"template": TEMPLATE}}),
            "CronJob",
            1,
            True,
        ),
        (
            custom("DeploymentConfig", "apps.openshift.io/v1", replicas=3, template=TEMPLATE),
            "DeploymentConfig",
            3,
            True,
        ),
        (
            custom("DaemonSet", "apps.kruise.io/v1alpha1", template=TEMPLATE),
            "DaemonSet.apps.kruise.io",
            3,
            True,
        ),
        (
            custom("Herd", "example.com/v1", groups=[{"replicas": 2, "podTemplate": TEMPLATE}]),
            "Herd",
            2,
            False,
        ),
    ],
)
def test_any_workload_with_a_template_gives_pods(document, kind, count, is_understood):
    cluster = build(document, service())
    assert len(targets(cluster)) == count
    assert {each.owner for each in cluster.pods.values()} == {(kind, "default/web")}
    assert cluster.workloads[kind, "default/web"].is_understood == is_understood


def test_a_rollout_runs_the_template_that_it_refers_to():
    reference = {"kind": "Deployment", "name": "web"}
    strategy = {"canary": {"stableMetadata": {"labels": {"role": "stable"}}}}
    rollout = custom("Rollout", ARGO, replicas=2, workloadRef=reference, strategy=strategy)
    cluster = build(rollout, workload(replicas=0), service(selector={"role": "stable"}))
    assert len(targets(cluster)) == 2
    lender = cluster.workloads["Deployment", "default/web"]
    assert (lender.replicas, lender.template.labels) == (0, {"app": "web"})
    assert not build(rollout).pods


def test_an_odd_template_of_an_unknown_kind_stops_nothing():
    for ports in ("all", [{"containerPort": 0}]):
        odd = {"spec": {"containers": [{"image": "web", "ports": ports}]}}
        cluster = build(custom("Herd", "example.com/v1", template=odd))
        assert "Could not read the pod template of: Herd default/web." in cluster.assumptions


def test_pods_that_do_not_run_are_kept_apart():
    cluster = build(
        node("n"),
        pod("done", "n", "10.1.0.2", status={"phase": "Succeeded"}),
        applied(pod("waiting")),
        workload(pod={"nodeSelector": {"gpu": "yes"}}),
    )
    phases = {each.name: each.phase for each in cluster.idle_pods.values()}
    assert phases == {"done": "Succeeded", "waiting": "Pending", "web-0": "Pending"}
    assert not cluster.pods


def test_what_was_given_is_told_from_what_was_assumed():
    shown = endpoint_slice(endpoint("10.1.0.9", "n", "shown"), owner="other")
    cluster = build(service(), workload(), pod("given"), shown)
    assert {each.name: each.basis for each in cluster.pods.values()} == {
        "given": Basis.GIVEN,
        "shown": Basis.ENDPOINT,
        "web-0": Basis.TEMPLATE,
    }
    written = cluster.sources["Service", "default/web"]
    assert written.get("spec", "ports", 0, "port") == 80
    assert written.get("spec", "ports", 0, "targetPort") is None


def test_every_object_and_port_has_its_line():
    policies = [custom("NetworkPolicy", f"{g}/v1") for g in ("networking.k8s.io", "calico.org")]
    text = yaml.safe_dump_all([manifest("Namespace", "shop"), *policies, workload()])
    cluster, lines = build_cluster(parse(text, "in.yaml")), ["", *text.splitlines()]
    [policy] = cluster.of_kind("networking.k8s.io", "NetworkPolicy")
    assert lines[policy.source.line()] == "apiVersion: networking.k8s.io/v1"
    assert [each.key for each in cluster.others] == ["shop", "default/web", "default/web"]
    made = cluster.pods["default/web-0"]
    assert lines[made.source.line(*made.ports[0].field)].endswith("containerPort: 8080")


def test_keeping_going_gathers_each_error():
    taken = {
        "type": "NodePort",
        "clusterIP": "10.96.0.5",
        "ports": [{"port": 1, "nodePort": 30001}],
    }
    bad_port = {"spec": {"containers": [{"ports": [{"containerPort": 70000}]}]}}
    documents = [
        {"kind": "List", "items": [{"kind": "Servcie"}, service("a", **taken)]},
        service("b", **taken),
        service("c", ports="80"),
        custom("CronJob", "batch/v1", jobTemplate={"spec": {"template": bad_port}}),
    ]
    with pytest.raises(InputError):
        build(*documents)
    cluster = build(*documents, keep_going=True)
    assert [(each.code, each.source.subject, each.field_name) for each in cluster.refused] == [
        ("invalid", "", "items[0].kind"),
        ("invalid", "Service default/c", "spec.ports"),
        (
            "invalid",
            "CronJob default/web",
            "spec.jobTemplate.spec.template.spec.containers[0].ports[0].containerPort",
        ),
        ("clash", "Service default/b", "spec.clusterIP"),
        ("clash", "Service default/b", "spec.ports[0].nodePort"),
    ]
    assert len({each.spec.ports[0].node_port for each in cluster.services.values()}) == 2
