"""NetworkPolicy against the real thing: the API server's validation, and the kernel's hooks.

No network plugin runs here. Plain filter rules stand where an iptables-based one puts its own.
"""

from contextlib import closing

import pytest

from e2e.lab.api import ApiError
from e2e.lab.parity import compare
from e2e.lab.waiting import wait_until
from e2e.tests.test_parity import RealNodes, assert_agreement
from simulator.cli import main
from simulator.inputs import load_cluster
from simulator.model.outcome import Cause
from simulator.policy.plugin import Plugin
from simulator.running.simulation import Simulation
from tests.support.manifests import applied
from tests.support.policies import guarded_services, namespace, policy
from tests.support.policy_filter import Filter
from tests.support.policy_specs import ACCEPTED_POLICIES, REFUSED_POLICIES, rules_of

TRIAL = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
TRIAL += "?dryRun=All&fieldValidation=Strict"


def test_defaults_are_the_api_servers(control_plane):
    for spec, rules in ACCEPTED_POLICIES:
        stored = control_plane.api.request("POST", TRIAL, policy(**spec))
        assert {each.lower() for each in stored["spec"]["policyTypes"]} == rules.keys(), spec
        assert rules_of(applied(stored)) == rules, spec


def test_the_api_server_refuses_what_the_simulator_refuses(control_plane):
    for spec, _ in REFUSED_POLICIES:
        with pytest.raises(ApiError, match=r"is invalid|cannot be handled"):
            control_plane.api.request("POST", TRIAL, policy(**spec))


def test_a_snapshot_has_policies_and_names_other_kinds(control_plane, tmp_path):
    api, definitions = control_plane.api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    names = {"kind": "CiliumNetworkPolicy", "plural": "ciliumnetworkpolicies"}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v2", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": anything}
    spec = {"group": "cilium.io", "scope": "Namespaced", "names": names, "versions": [version]}
    name = "ciliumnetworkpolicies.cilium.io"
    api.request("POST", definitions, {"metadata": {"name": name}, "spec": spec})
    policies = "/apis/networking.k8s.io/v1/namespaces/guarded/networkpolicies"
    api.apply(namespace("guarded", team="x"))
    api.request("POST", policies, policy(namespace="guarded", egress=[{}]))
    try:
        wait_until(lambda: "cilium.io" in str(api.request("GET", "/apis")), "the new kind")
        foreign = {"apiVersion": "cilium.io/v2", "kind": names["kind"], "spec": {"x": "hunter2"}}
        path = f"/apis/cilium.io/v2/namespaces/guarded/{names['plural']}"
        api.request("POST", path, foreign | {"metadata": {"name": "l7"}})
        login = ["--kubeconfig", str(control_plane.admin_kubeconfig)]
        assert main(["snapshot", str(tmp_path / "cluster.json"), *login]) == 0
    finally:
        api.request("DELETE", policies)
        api.request("DELETE", f"{definitions}/{name}")
    assert "hunter2" not in (tmp_path / "cluster.json").read_text()
    plugin = Plugin(load_cluster([tmp_path]))
    assert [list(each.rules) for each in plugin.policies] == [["ingress", "egress"]]
    assert plugin.parties.namespace_labels("guarded")["team"] == "x"
    assert "guarded/l7" in plugin.foreign.caveats("", "guarded", True)[0]


def compared(world, hook="forward priority 10"):
    """The priority puts the filter after the proxy's own refusals."""
    simulation = Simulation(world.cluster, world.settings, network_policy=True)
    probes = world.probes(60)
    with closing(RealNodes(world.cluster, world.settings)) as nodes:
        for name, host in nodes.network.nodes.items():
            host.run("nft", "-f", "-", stdin=Filter(world.cluster).table(name, hook))
        comparisons = compare(nodes.network, simulation, probes, nodes._forget_clients)
    causes = [{each.cause for each in simulation.trace(probe)} for probe in probes]
    return comparisons, sum(Cause.POLICY in each for each in causes)


def cases():
    for seed in range(100):
        mode = ("nftables", "iptables")[seed % 2]
        yield pytest.param(mode, seed, marks=[pytest.mark.slow] * (seed >= 2))


@pytest.mark.parametrize(("mode", "seed"), list(cases()))
def test_a_filter_on_the_forward_hook_does_as_predicted(mode, seed, record_property):
    world = guarded_services(seed, mode)
    comparisons, dropped = compared(world)
    assert_agreement(world, comparisons)
    record_property("probes", len(comparisons))
    record_property("dropped by policy", dropped)


@pytest.mark.parametrize("hook", ["prerouting priority -150", "postrouting priority 200"])
def test_a_filter_before_dnat_or_after_masquerading_is_found_out(hook):
    comparisons, dropped = compared(guarded_services(1), hook)
    assert dropped
    assert not all(each.agrees for each in comparisons)
