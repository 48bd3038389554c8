"""Each row is some manifests, and the one finding that they deserve, or none."""

# ruff: noqa: E501 - a table reads best with a row on each line

import pytest

from proxy.settings import Settings
from simulator.check.engine import findings_about, findings_in
from tests.support.applications import (
    annotated,
    cluster_of,
    ingress,
    manifest,
    route,
    service,
    workload,
)

WEB = workload()
APP = {"app": "web"}
HTTP = {"name": "http", "containerPort": 8080}
RELEASE = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop", {})


def found(*documents, **files):
    return findings_in(cluster_of(files or {"app.yaml": documents}), Settings())


def assert_finds(documents, expected):
    """`expected` is "severity code: part of the message or remedy", or None."""
    findings = found(*documents)
    if expected is None:
        assert findings == []
        return
    heading, _, words = expected.partition(": ")
    assert [f"{each.severity} {each.code}" for each in findings] == [heading]
    assert words in findings[0].advice


def rows(table):
    return pytest.mark.parametrize("row", table.values(), ids=table.keys())


def live_pod(status):
    pod = manifest("v1", "Pod", "web-a", WEB["spec"]["template"]["spec"], labels=APP, uid="1")
    return pod | {"status": status}


def endpoints(name="db", **port):
    subsets = [{"addresses": [{"ip": "172.20.0.8"}], "ports": [{"port": 5432, **port}]}]
    return manifest("v1", "Endpoints", name) | {"subsets": subsets}


def db(**port):
    return service("db", selector={}, ports=[{"port": 5432, **port}])


def two_ports(port, target):
    ports = [{"port": 80, "targetPort": 8080}, {"port": port, "targetPort": target}]
    return service(ports=[each | {"name": f"p{each['port']}"} for each in ports])


NOTHING = "selector-matches-nothing"


@rows({
    "sound": (WEB, service(), None),
    "a value": (WEB, service(selector={"app": "wbe"}), f"error {NOTHING}: app=web in place of app=wbe"),
    "a key": (WEB, service(selector={"ap": "web"}), f"error {NOTHING}: Select app=web"),
    "another key": (WEB, service(selector={"app.kubernetes.io/name": "web"}), f"error {NOTHING}: "),
    "its namesake": (WEB, service(selector={"app": "front"}), f"error {NOTHING}: Deployment default/web"),
    "a label too many": (WEB, service(selector=APP | {"tier": "x"}), f"error {NOTHING}: lack tier=x"),
    "set at run time": (WEB, service(selector=APP | {"role": "leader"}), f"warning {NOTHING}: role"),
    "a sibling": (workload("db-1"), service("db-2"), f"warning {NOTHING}: add the pods"),
    "a namespace": (workload("a/web"), service("b/web"), f"error {NOTHING}: in the namespace a"),
    "another team's": (workload("a/web"), service("a/web"), service("b/web"), f"warning {NOTHING}: "),
    "from elsewhere": (WEB, service("cart"), f"warning {NOTHING}: app=cart"),
    "from a chart": (RELEASE, service("shop-api"), f"note {NOTHING}: HelmRelease default/shop"),
    "beside an operator": (RELEASE, workload("shop-ui"), service("shop-ui", selector={"app": "shop-iu"}), f"error {NOTHING}: app=shop-ui"),
    "pods relabelled": (workload(labels={"app": "front"}), service("public", selector=APP), f"error {NOTHING}: app=front"),
    "a longer name": (workload(), service("web-stats"), f"warning {NOTHING}: Deployment default/web"),
    "from an operator": (manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", {}), service("llm"), f"note {NOTHING}: LeaderWorkerSet"),
    "headless": (WEB, service(selector={"app": "wbe"}, clusterIP="None"), f"error {NOTHING}: resolve"),
    "a copy": (WEB, service(target=81), service(), "warning duplicate-object: replaces the one at app.yaml:"),
    "scaled down": (workload(spec={"replicas": 0}), service(), "note scaled-to-zero: default/web"),
    "pending": (live_pod({"phase": "Pending"}), service(), "error pods-not-ready: 1 Pending"),
    "unready": (live_pod({"phase": "Running", "podIP": "10.1.0.5"}), service(), "error pods-not-ready: not ready"),
})  # fmt: skip
def test_selectors(row):
    assert_finds(row[:-1], row[-1])


UDP = {"name": "dns", "containerPort": 53, "protocol": "UDP"}
CONFIG = manifest("v1", "ConfigMap", "conf") | {"data": {"site.conf": "listen 81;"}}


@rows({
    "wrong": (WEB, service(target=81), "error target-port: declares only 8080/TCP. Set targetPort to 8080"),
    "omitted": (WEB, service(ports=[{"port": 80}]), "error target-port: targetPort is left out"),
    "one of two": (workload(ports=[8080, 9090]), two_ports(9090, 9099), "error target-port: 9099"),
    "none to spare": (WEB, two_ports(9090, 9090), "note target-port: declare it"),
    "another Service's": (workload(ports=[8080, 9090]), two_ports(9090, 9099), service("stats", 9090, selector=APP), "warning target-port: 9099"),
    "only scraped": (workload(ports=[HTTP | {"name": "metrics"}]), service(target=81), "warning target-port: declare it"),
    "a gateway": (workload(image="auto"), service(target=81), "warning target-port: a control plane"),
    "none declared": (workload(ports=[]), service(target=81), None),
    "probed": (workload(readinessProbe={"tcpSocket": {"port": 81}}), service(target=81), None),
    "probed elsewhere": (workload(ports=[], readinessProbe={"tcpSocket": {"port": 82}}), service(), "warning target-port: 82"),
    "an argument": (workload(args=["--listen=:81"]), service(target=81), "note target-port: its settings mention it"),
    "a variable": (workload(env=[{"name": "PORT", "value": "81"}]), service(target=81), "note target-port: set targetPort to 8080"),
    "a second port's variable": (workload(env=[{"name": "PORT", "value": "81"}]), two_ports(81, 81), None),
    "another host's": (workload(args=["--db=db:81"]), service(target=81), "error target-port: "),
    "a ConfigMap": (workload(envFrom=[{"configMapRef": {"name": "conf"}}]), CONFIG, service(target=81), "note target-port: its ConfigMap conf"),
    "the image's": (workload(image="nginx:1"), service(target=80), "note target-port: nginx usually does"),
    "a name": (workload(ports=[HTTP]), service(target="htp"), "error named-port: did you mean 'http'"),
    "no name": (WEB, service(target="http"), "error named-port: Name the container's port"),
    "a canary's name": (workload(ports=[HTTP]), workload("canary", APP), service(target="http"), "warning named-port: canary gets no"),
    "UDP": (workload(ports=[UDP]), service(target=53), "error port-protocol: TCP by default"),
    "a name's protocol": (workload(ports=[HTTP]), service(ports=[{"port": 1, "protocol": "UDP", "targetPort": "http"}]), "error port-protocol: no endpoints"),
    "headless": (WEB, service(clusterIP="None"), "warning headless-port: call 8080, and not 80"),
    "behind an Ingress": (WEB, service(clusterIP="None"), ingress(("web", 80)), "note headless-port: "),
})  # fmt: skip
def test_ports(row):
    assert_finds(row[:-1], row[-1])


JOB = workload("migrate", APP, [], "Job")
BROAD = "selector-too-broad"


@rows({
    "a Job": (WEB, JOB, service(), f"error {BROAD}: Job default/migrate"),
    "a Job that is never ready": (WEB, workload("migrate", APP, [], "Job", readinessProbe={"tcpSocket": {"port": 8080}}), service(), None),
    "an exporter": (workload(labels=APP | {"role": "main"}), workload("stats", APP, [9121]), service(), f"error {BROAD}: Add role=main"),
    "a Rollout": (WEB | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}, service(), None),
    "a canary": (WEB, workload("canary", APP), service(), None),
    "a twin": (WEB, workload("twin", APP, [], image="r.example/web:2"), service(), None),
    "a worker": (WEB, workload("worker", APP, [], image="r.example/web:1", args=["work"]), service(), f"warning {BROAD}: "),
    "by name": (workload(ports=[HTTP]), JOB, service(target="http"), None),
    "before the Service": (WEB, annotated(JOB, {"helm.sh/hook": "pre-install"}), service(), None),
    "a chart's test": (WEB, annotated(JOB, {"helm.sh/hook": "test"}), service(), f"note {BROAD}: "),
})  # fmt: skip
def test_pods_that_do_not_serve(row):
    assert_finds(row[:-1], row[-1])


@rows({
    "sound": (db(name="sql"), endpoints(name="db") | {"subsets": [{"addresses": [{"ip": "172.20.0.8"}], "ports": [{"name": "sql", "port": 1}]}]}, None),
    "unnamed": (db(name="sql"), endpoints(), "error endpoints-port: 5432 has no name"),
    "protocol": (db(protocol="UDP"), endpoints(), "error port-protocol: TCP, which is the default"),
    "misnamed": (db(), endpoints("db-endpoints"), "error endpoints-ignored: the name 'db'"),
    "overwritten": (WEB, service(), endpoints("web"), "warning endpoints-ignored: overwrites"),
    "in another namespace": (db(), endpoints() | {"metadata": {"name": "db", "namespace": "a"}}, "warning no-endpoints: Endpoints a/db is in another"),
    "none": (db(), "warning no-endpoints: no selector"),
})  # fmt: skip
def test_hand_made_endpoints(row):
    assert_finds(row[:-1], row[-1])


GRANT = manifest(
    "gateway.networking.k8s.io/v1beta1",
    "ReferenceGrant",
    "in",
    {"from": [{"kind": "HTTPRoute", "namespace": "default"}], "to": [{"kind": "Service"}]},
    namespace="a",
)
ELSEWHERE = (
    workload("a/api"),
    service("a/api"),
    route({"name": "api", "namespace": "a", "port": 80}),
)


@rows({
    "sound": (ingress(("web", 80)), route({"name": "web", "port": 80}), None),
    "the pods' port": (ingress(("web", 8080)), "error route-port: Name the Service's port, 80"),
    "for nginx": (ingress(("web", 8080), ingressClassName="nginx"), "warning route-port: accepts"),
    "a port's name": (ingress(("web", "http")), "error route-port: 'http'"),
    "quoted": (ingress(("web", "80")), "error route-port: without quotes"),
    "a route's port": (route({"name": "web", "port": 81}), "error route-port: only 80/TCP"),
    "a protocol": (route({"name": "web", "port": 80}, kind="UDPRoute"), "error route-port: UDP"),
    "no weight": (route({"name": "web", "port": 81, "weight": 0}), "warning route-port: "),
    "misspelt": (ingress(("wbe", 80)), "error route-service: did you mean 'web'"),
    "one of two": (ingress(("web", 80), ("gone", 80)), "error route-service: default/gone"),
    "beside a chart": (RELEASE, ingress(("web", 80), ("gone", 80)), "warning route-service: "),
    "of a chart": (RELEASE, ingress(("shop-ui", 80)), "note route-service: HelmRelease"),
    "from elsewhere": (ingress(("cart", 80)), "warning route-service: not in the input"),
    "not a Service": (route({"name": "b", "kind": "Bucket"}), ingress(("r", "use-annotation")), None),
    "a placeholder": (ingress(("${APP}", 80)), None),
    "granted": (*ELSEWHERE, GRANT, None),
    "not granted": (*ELSEWHERE, "warning route-grant: ReferenceGrant in a"),
    "malformed": (ingress(rules=[1, {"http": {"paths": "x"}}]), route(None, {"port": []}), None),
})  # fmt: skip
def test_routes(row):
    assert_finds([WEB, service(), *row[:-1]], row[-1])


@rows({
    "whole": ("web.default.svc.cluster.local.", None),
    "outside": ("db.example.com", None),
    "two labels": ("example.com", None),
    "an address": ("192.0.2.9", "warning external-name: EndpointSlice"),
    "bare": ("web", "warning external-name: such as web.default.svc.cluster.local"),
    "short": ("web.default", "warning external-name: no search path"),
    "nearly whole": ("api.shop.svc", "warning external-name: no search path"),
    "misspelt": ("web.defualt.svc.cluster.local", "warning external-name: did you mean default/web"),
    "itself": ("alias.default.svc.cluster.local", "warning external-name: its own name"),
    "from elsewhere": ("api.shop.svc.cluster.local", "note external-name: shop/api is not in"),
})  # fmt: skip
def test_aliases(row):
    alias = manifest("v1", "Service", "alias", {"type": "ExternalName", "externalName": row[0]})

    assert_finds([WEB, service(), alias], row[1])


def twice(**spec):
    return service(**spec), service("other", selector=APP, **spec)


@rows({
    "a node port": (*twice(type="NodePort", ports=[{"port": 8080, "nodePort": 30001}]), "error allocation-clash: 30001"),
    "a ClusterIP": (*twice(clusterIP="10.96.0.9"), "error allocation-clash: 10.96.0.9"),
    "an externalIP": (*twice(externalIPs=["198.51.100.1"]), "error frontend-collision: goes to"),
    "invalid": (service(target=70000), "error invalid-object: spec.ports[0].targetPort"),
    "a placeholder": (service(ports=[{"port": "${PORT}"}]), "warning not-read: placeholders"),
    "a port in capitals": (service(ports=[{"port": "PORT"}]), "warning not-read: placeholders"),
    "a name in capitals": (service("NAME-canary", selector=APP), "warning not-read: placeholders"),
    "a protocol in capitals": (service(ports=[{"port": 80, "protocol": "HTTP"}]), "error invalid-object: protocol"),
    "a misspelt kind": (service() | {"kind": "service"}, "error invalid-object: did you mean 'Service'"),
    "a patch": (manifest("apps/v1", "Deployment", "api", {"replicas": 2}), "warning not-read: a patch"),
    "told once": (workload("db") | {"apiVersion": "apps/v1beta2"}, service("db"), "error invalid-object: apps/v1"),
    "health-checked": (service(type="LoadBalancer", externalTrafficPolicy="Local"), "note external-local-drops: health check"),
    "node-local": (service(internalTrafficPolicy="Local"), "warning internal-local-drops: "),
})  # fmt: skip
def test_clashes_and_policies(row):
    assert_finds([WEB, *row[:-1]], row[-1])


def test_files_that_are_alternatives_give_no_error_between_them():
    files = {"a/app.yaml": [WEB, service()], "b/job.yaml": [JOB]}
    rival = {"c/app.yaml": [workload("x")], "d/app.yaml": [workload("x", ports=[1])]}

    assert [each.severity for each in found(**files)] == ["error"]
    assert [each.severity for each in found(**files, **rival)] == ["warning"]


def test_one_port_of_one_service_can_be_asked_about():
    broken = [workload(ports=[8080, 9090]), two_ports(9090, 9099), service("x"), ingress(("y", 1))]
    cluster = cluster_of({"app.yaml": broken})

    def codes(port):
        return [each.code for each in findings_about(cluster, Settings(), "default/web", port)]

    assert (codes(""), codes("9090/TCP"), codes("80/TCP")) == (["target-port"], ["target-port"], [])
