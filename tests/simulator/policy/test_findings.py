import json

import pytest

from tests.support.manifests import manifest, service, workload
from tests.support.policies import NAME_LABEL, app, block, policy, web, within

CLIENT = workload("client")
DNS = {"ports": [{"port": 53, "protocol": "UDP"}]}
BACKEND = {"service": {"name": "web", "port": {"number": 80}}}
INGRESS = manifest(
    "Ingress", "site", apiVersion="networking.k8s.io/v1", spec={"defaultBackend": BACKEND}
)
CILIUM = manifest("CiliumNetworkPolicy", "l7", apiVersion="cilium.io/v2")
B = {"matchLabels": {"v": "b"}}
OFFICE = block("203.0.113.0/24")


def lets_in(*peers, port=8080):
    return policy("in", "web", ingress=[{"from": list(peers), "ports": [{"port": port}]}])


def lets_out(*rules):
    return policy("out", "client", policyTypes=["Egress"], egress=list(rules))


def namespace_named(name):
    return {"namespaceSelector": {"matchLabels": {NAME_LABEL: name}}}


def balanced(traffic_policy="Cluster"):
    return web(3, type="LoadBalancer", externalTrafficPolicy=traffic_policy)


@pytest.fixture
def check(run):
    def check(documents, *flags):
        printed = run("check", [CLIENT, *documents], "-o", "json", "--fail-on=never", *flags)
        return json.loads(printed)

    return check


MISTAKES = {
    "closed": ([*web(), policy()], "error policy-blocks-service", "cut off from everyone"),
    "closed, with an Ingress": (
        [*web(), policy(), INGRESS],
        "error policy-blocks-service",
        "Ingress default/site included",
    ),
    "closed, beside another kind": (
        [*web(), policy(), CILIUM],
        "warning policy-blocks-service",
        "but CiliumNetworkPolicy (cilium.io) is not evaluated",
    ),
    "closed, beside a chart": (
        [*web(), policy(), manifest("HelmRelease", "x", apiVersion="helm.toolkit.fluxcd.io/v2")],
        "warning policy-blocks-service",
        "HelmRelease default/x may bring a policy",
    ),
    "closed in part": (
        [*web(), workload("b", labels={"app": "web", "v": "b"}), policy(podSelector=B)],
        "error policy-blocks-service",
        "has endpoints that are cut off from everyone",
    ),
    "a misspelt podSelector": (
        [*web(), policy(), policy("open", "wbe", ingress=[{}])],
        "error policy-blocks-service",
        "NetworkPolicy default/open would, but no pod has app=wbe",
    ),
    "the name of the Service's port": (
        [*web(ports=[{"name": "www", "port": 80, "targetPort": 8080}]), lets_in(port="www")],
        "error policy-service-port",
        "allows www/TCP, the port of Service default/web",
    ),
    "a misspelt client": (
        [*web(), lets_in(app("clinet"))],
        "warning policy-blocks-service",
        "app=clinet",
    ),
    "no egress for the only client": (
        [*web(), lets_in(app("client")), lets_out(DNS)],
        "warning policy-blocks-service",
        "default/client-0 for egress",
    ),
    "its load balancer": (
        [*balanced(), lets_in(app("client"))],
        "error policy-blocks-outside",
        "its load balancer",
    ),
    "its Ingress": (
        [*web(), INGRESS, lets_in(app("client"))],
        "warning policy-blocks-route",
        "Ingress default/site",
    ),
    "masquerading": ([*balanced(), lets_in(OFFICE)], "warning policy-masquerade", "masquerading"),
    "the Service's port, inward": (
        [*web(), lets_in(app("client"), port=80)],
        "error policy-service-port",
        "the pods' port, 8080",
    ),
    "the Service's port, outward": (
        [*web(), lets_out(DNS, {"to": [app("web")], "ports": [{"port": 80}]})],
        "error policy-service-port",
        "egress[1] allows 80/TCP",
    ),
    "a ClusterIP": (
        [*web(), lets_out(DNS, {"to": [block("10.96.0.1/32")]})],
        "warning policy-cluster-ip",
        "10.96.0.1/32",
    ),
    "no DNS": (
        [*web(), lets_out({"to": [app("web")]})],
        "warning policy-blocks-dns",
        "Deployment default/client can't reach DNS",
    ),
    "a bad policy": ([*web(), policy(policyTypes=["In"])], "error invalid-object", "policyTypes"),
}
HEALTHY = {
    "a client": [*web(), lets_in(app("client"))],
    "a named port": [*web(), lets_in(app("client"), port="http"), lets_out(DNS, {"ports": [{}]})],
    "a client in a namespace that isn't here": [*web(), lets_in(namespace_named("shop"))],
    "a client that is scaled to zero": [*web(), lets_in(app("job")), workload("job", replicas=0)],
    "a Local policy": [*balanced("Local"), lets_in(OFFICE)],
    "a range that may hold the nodes": [*balanced(), lets_in(block("10.0.0.0/8"))],
    "a load balancer for all": [*balanced(), lets_in()],
    "a controller": [*web(), INGRESS, lets_in(namespace_named("ingress-nginx"))],
    "another namespace's policy": [*web(), within("other", policy())],
    "both ports": [*web(), lets_in(app("client"), port=80), policy(ingress=[{}])],
    "hostNetwork pods": [
        workload(pod={"hostNetwork": True}),
        service(ports=[{"port": 8080}]),
        policy(),
    ],
}


@pytest.mark.parametrize(("documents", "expected", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gives_one_finding(check, documents, expected, words):
    [finding] = check(documents)["findings"]

    assert f"{finding['severity']} {finding['code']}" == expected
    assert words in finding["message"]
    assert finding["line"]


@pytest.mark.parametrize("documents", HEALTHY.values(), ids=HEALTHY)
def test_no_false_alarm(check, documents):
    assert check(documents)["findings"] == []


def test_what_is_not_evaluated_is_not_counted_as_judged(check):
    calico = manifest("NetworkPolicy", "theirs", apiVersion="projectcalico.org/v3")
    report = check([*web(), policy(), calico], "--no-network-policy")

    assert report["findings"] == []
    assert not any("NetworkPolicy" in kind for kind in report["judged"])
    assert list(report["notJudged"]["kinds"]) == ["NetworkPolicy.projectcalico.org"]
