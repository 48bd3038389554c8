"""Policy judges the packet as it is where it meets the pod: after DNAT, and after masquerading."""

import json

import pytest
import yaml

from simulator import InputError, SimulatedCluster, assert_scenario
from simulator.cli import main
from tests.support.manifests import manifest, service, workload
from tests.support.policies import NAME_LABEL, app, block, policy, web, within

CLIENT = workload("client", pod={"nodeName": "worker-1"})
DENY_ALL = policy("deny-all", policyTypes=["Ingress", "Egress"])
KUBE_SYSTEM = {"namespaceSelector": {"matchLabels": {NAME_LABEL: "kube-system"}}}
DNS = [{"port": 53, "protocol": "UDP"}]
LABELS = {"k8s-app": "kube-dns"}
COREDNS = [
    within("kube-system", workload("coredns", labels=LABELS, replicas=2)),
    within("kube-system", service("kube-dns", selector=LABELS, ports=DNS)),
]


def egress(*rules):
    return policy("out", "client", policyTypes=["Egress"], egress=list(rules))


def ingress(*peers, **rule):
    return policy("in", "web", ingress=[{"from": list(peers), **rule}])


@pytest.fixture
def trace(run):
    def trace(documents, source="deploy/client", to="svc/web:80", *flags):
        ends = "--from", source, "--to", to
        return json.loads(run("trace", documents, *ends, "-o", "json", *flags))["outcomes"]

    return trace


def delivered(outcomes):
    return round(sum(each["probability"] for each in outcomes if each["destination"]), 3)


def test_deny_all_drops_and_names_the_policy_at_both_ends(trace):
    [outcome] = trace([CLIENT, *web(1), DENY_ALL])

    assert outcome["verdict"] == "dropped"
    assert outcome["reason"] == (
        "NetworkPolicy default/deny-all isolates pod default/client-0 for egress, with no egress "
        "rule. Besides, NetworkPolicy default/deny-all isolates pod default/web-0 for ingress, "
        "with no ingress rule"
    )


@pytest.mark.parametrize("output", ["text", "html", "json"])
def test_a_delivery_names_the_rules_that_allow_it(run, output):
    documents = [CLIENT, *web(), ingress(app("client")), egress({"to": [app("web")]})]
    shown = run("trace", documents, "--from=deploy/client", "--to=svc/web:80", "-o", output)

    assert "egress[0] of NetworkPolicy default/out allows it" in shown
    assert "ingress[0] of NetworkPolicy default/in allows it" in shown


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize(
    ("rule", "lack"),
    [
        ({"ports": [{"port": 80}]}, "allows 80, the Service's port, but policy sees the pod's"),
        ({"to": [block("10.96.0.0/12")]}, "DNAT has changed the destination to 10.244."),
        ({"ports": [{"port": 8080, "protocol": "SCTP"}]}, "only 8080/SCTP, and this is TCP"),
        ({"ports": [{"port": "https"}]}, "calls 8080 http"),
        ({"to": [app("wbe")]}, "the pod has app=web"),
        ({"ports": [{"port": "http"}]}, None),
        ({"ports": [{"port": 8000, "endPort": 8080}]}, None),
    ],
)
def test_egress_is_judged_after_dnat(trace, rule, lack, mode):
    documents = [CLIENT, *web(1), egress(rule)]
    [outcome] = trace(documents, "deploy/client", "svc/web:80", f"--proxy-mode={mode}")

    assert outcome["verdict"] == ("dropped" if lack else "delivered")
    assert not lack or lack in outcome["reason"]


@pytest.mark.parametrize(("traffic_policy", "share"), [("Cluster", 0.333), ("Local", 1)])
@pytest.mark.parametrize(
    ("family", "cidr"), [("-4", "203.0.113.0/24"), ("-6", "2001:db8:ffff::/48")]
)
def test_ingress_sees_the_masqueraded_source(trace, traffic_policy, share, family, cidr):
    spec = {"externalTrafficPolicy": traffic_policy, "ipFamilyPolicy": "RequireDualStack"}
    documents = [*web(3, type="NodePort", **spec), ingress(block(cidr))]
    outcomes = trace(documents, "outside", "nodeport/web:80", "--via=worker-1", family)

    assert delivered(outcomes) == share
    for each in outcomes:
        assert each["destination"] or "masquerading has changed the source" in each["reason"]


def test_an_allowed_pod_is_dropped_behind_a_node_port(trace):
    documents = [CLIENT, *web(3, type="NodePort"), ingress(app("client"))]

    assert delivered(trace(documents)) == 1
    assert (
        delivered(trace(documents, "deploy/client", "nodeport/web:80", "--via=worker-1")) == 0.333
    )


def test_a_node_reaches_only_its_own_pods(trace):
    outcomes = trace([*web(3), DENY_ALL], "node/worker-1")

    assert delivered(outcomes) == 0.333
    assert ["a node may always reach its own pods"] in [each["allowedBy"] for each in outcomes]


def test_policy_may_cut_off_only_some_endpoints(trace):
    canary = workload("canary", labels={"app": "web", "track": "canary"})
    guard = policy(podSelector={"matchLabels": {"track": "canary"}})

    assert delivered(trace([CLIENT, *web(3), canary, guard])) == 0.75


@pytest.mark.parametrize("servers", [[], COREDNS, COREDNS[1:]], ids=["none", "whole", "Service"])
@pytest.mark.parametrize(
    ("rule", "is_answered"),
    [
        ({"to": [app("db")]}, False),
        ({"ports": [{"port": 53}]}, False),
        ({"ports": DNS, "to": [block("10.96.0.0/12")]}, False),
        ({"ports": DNS, "to": [{"podSelector": {"matchLabels": LABELS}}]}, False),
        ({"ports": DNS, "to": [KUBE_SYSTEM]}, True),
        ({"ports": DNS}, True),
    ],
)
def test_a_name_needs_dns(trace, servers, rule, is_answered):
    documents = [CLIENT, *web(1), *servers, egress({"to": [app("web")]}, rule)]
    [outcome] = trace(documents, to="web:80")

    assert delivered(trace(documents)) == 1
    assert outcome["verdict"] == ("delivered" if is_answered else "dropped")
    assert is_answered or outcome["reason"].startswith("the DNS query for web gets no answer")


def test_a_rule_for_a_dns_cache_on_the_node_is_a_doubt_and_no_drop(trace):
    cache = {"ports": DNS, "to": [block("169.254.20.10/32")]}
    [outcome] = trace([CLIENT, *web(1), egress({"to": [app("web")]}, cache)], to="web:80")

    assert outcome["verdict"] == "delivered"
    assert "doesn't show where DNS runs" in outcome["caveats"][0]


@pytest.mark.parametrize(
    ("peer", "verdict", "is_in_doubt"),
    [
        (block("140.82.112.0/20"), "dropped", True),
        (block("10.0.0.0/8"), "dropped", False),
        (block("0.0.0.0/0", "10.0.0.0/8"), "unknown", False),
    ],
)
def test_an_outside_names_address_is_made_up(trace, peer, verdict, is_in_doubt):
    [outcome] = trace(
        [CLIENT, *web(), egress({"ports": DNS}, {"to": [peer]})], to="example.com:443"
    )

    assert outcome["verdict"] == verdict
    assert ("example.com is made up" in str(outcome["caveats"])) == is_in_doubt


@pytest.mark.parametrize(("cidr", "share"), [("203.0.113.0/24", 1), ("198.18.0.0/24", 0)])
def test_a_host_port_is_judged_at_the_pods_port(trace, cidr, share):
    containers = [{"name": "main", "ports": [{"containerPort": 8080, "hostPort": 8888}]}]
    server = workload(pod={"nodeName": "worker-1", "containers": containers})
    documents = [server, ingress(block(cidr), ports=[{"port": 8080}])]

    assert delivered(trace(documents, "outside", "node/worker-1:8888")) == share


@pytest.mark.parametrize(("dsr", "share"), [("true", 1), ("false", 0.333)])
def test_on_windows_only_dsr_keeps_the_clients_address(trace, dsr, share):
    flags = "--proxy-mode=kernelspace", f"--enable-dsr={dsr}"
    documents = [CLIENT, *web(3), ingress(app("client")), egress({"ports": [{"port": 8080}]})]
    outcomes = trace(documents, "deploy/client", "svc/web:80", *flags)

    assert delivered(outcomes) == share


def test_a_name_in_the_hosts_file_needs_no_dns(trace):
    client = workload("client", pod={"hostAliases": [{"ip": "10.96.0.9", "hostnames": ["w"]}]})
    documents = [client, *web(clusterIP="10.96.0.9"), egress({"to": [app("web")]})]

    assert delivered(trace(documents, to="w:80")) == 1


@pytest.mark.parametrize(
    ("documents", "source", "words"),
    [
        ([*web(1), ingress(app("client"))], "deploy/web", "reach itself"),
        (
            [workload("client", pod={"hostNetwork": True}), *web(3), ingress(app("client"))],
            "deploy/client",
            "hostNetwork",
        ),
        ([CLIENT, *web(), ingress(block("0.0.0.0/0"))], "deploy/client", "such as Cilium"),
    ],
)
def test_what_the_api_leaves_to_the_plugin_is_said(trace, documents, source, words):
    assert words in str([each["caveats"] for each in trace(documents, source)])


def test_masquerading_to_the_nodes_own_pod_is_left_to_the_plugin(trace):
    documents = [*web(3, type="NodePort"), ingress(app("client"))]
    outcomes = trace(documents, "outside", "nodeport/web:80", "--via=worker-1")

    assert sum("masquerades this to its own pod" in str(each["caveats"]) for each in outcomes) == 1
    documents[-1] = ingress(block("203.0.113.0/24"))
    outcomes = trace(documents, "outside", "nodeport/web:80", "--via=worker-1")
    assert "before the node masquerades it" in str([each["allowedBy"] for each in outcomes])


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        ("projectcalico.org/v3", "NetworkPolicy"),
        ("crd.projectcalico.org/v1", "GlobalNetworkPolicy"),
        ("cilium.io/v2", "CiliumNetworkPolicy"),
        ("policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy"),
        ("security.istio.io/v1", "AuthorizationPolicy"),
    ],
)
def test_other_kinds_are_named_and_not_evaluated(trace, run, version, kind):
    documents = [CLIENT, *web(1), manifest(kind, "theirs", apiVersion=version, spec={"x": 1})]
    [outcome] = trace(documents)

    assert outcome["verdict"] == "delivered"
    assert f"{kind} ({version.partition('/')[0]}) is not evaluated" in outcome["caveats"][0]
    assert "theirs" in run("map", documents)


def test_a_plugin_that_enforces_nothing(trace):
    documents = [CLIENT, *web(), DENY_ALL]

    assert delivered(trace(documents, "deploy/client", "web:80", "--no-network-policy")) == 1


def test_with_a_dump_the_nodes_rules_decide(trace, run, tmp_path):
    documents = [CLIENT, *web(1), DENY_ALL]
    dump = tmp_path / "rules.nft"
    dump.write_text(run("rules", documents, "--node=worker-1"))
    [outcome] = trace(documents, "deploy/client", "web:80", f"--dump=worker-1={dump}")

    assert outcome["verdict"] == "delivered"
    assert "is not applied here, and may change this: default/deny-all" in str(outcome["caveats"])


def test_verify_judges_only_the_proxy(run):
    assert "olicy" not in run("verify", [CLIENT, *web(), DENY_ALL], "--fail-on-warnings")


def test_the_api_applies_policy_only_if_asked(tmp_path):
    (tmp_path / "app.yaml").write_text(yaml.safe_dump_all([CLIENT, *web(), DENY_ALL]))

    SimulatedCluster(tmp_path).assert_reaches("client-0", "svc/web:80")
    enforced = SimulatedCluster(tmp_path, network_policy=True)
    enforced.assert_blocked("client-0", "svc/web:80")
    enforced.assert_verified(fail_on_warnings=True)
    with pytest.raises(AssertionError, match="default/deny-all"):
        enforced.assert_reaches("client-0", "web:80")


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_scenario_applies_policy_only_if_asked(tmp_path, is_asked):
    send = {"from": "client", "to": "svc/web:80"}
    steps = [
        {"apply": [DENY_ALL]},
        {"send": send, "expect": "dropped" if is_asked else "delivered"},
        {"delete": ["NetworkPolicy/deny-all"]},
        {"send": send, "expect": "delivered"},
    ]
    scenario = {"scenarioVersion": 1, "pods": {"client": "node-1"}, "objects": [*web()]}
    scenario |= {"steps": steps} | ({"networkPolicy": True} if is_asked else {})
    path = tmp_path / "policy.yaml"
    path.write_text(json.dumps(scenario))

    assert_scenario(path)
    steps.append({"apply": [policy(policyTypes=["in"])]})
    path.write_text(json.dumps(scenario))
    if is_asked:
        with pytest.raises(InputError, match=r"step 5.*policyTypes"):
            assert_scenario(path)
    else:
        assert main(["verify", "-f", str(path)]) == 0
