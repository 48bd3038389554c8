import re

import pytest

from simulator.model.cluster import InputError
from simulator.policy.plugin import Plugin
from simulator.policy.reading import require_valid_policies
from tests.support.manifests import applied, build, workload
from tests.support.policies import policy, web, within
from tests.support.policy_specs import ACCEPTED_POLICIES, REFUSED_POLICIES, rules_of


@pytest.mark.parametrize(("spec", "rules"), ACCEPTED_POLICIES)
def test_defaults(spec, rules):
    assert rules_of(policy(**spec)) == rules


@pytest.mark.parametrize(("spec", "message"), REFUSED_POLICIES)
def test_a_refusal_names_the_file_object_and_field(spec, message):
    place = r"test\.yaml: NetworkPolicy default/guard: spec\..*"
    with pytest.raises(InputError, match=place + re.escape(message)):
        require_valid_policies(build(policy(**spec)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"apiVersion": "extensions/v1beta1"}, "did you mean 'networking.k8s.io/v1'"),
        ({"apiVersion": "v1"}, "did you mean 'networking.k8s.io/v1'"),
        ({"apiVersion": "networking.k8s.oi/v1"}, "did you mean 'networking.k8s.io/v1'"),
        ({"kind": "Networkpolicy"}, "did you mean 'NetworkPolicy'"),
        ({"kind": "NetworkPolicies"}, "did you mean 'NetworkPolicy'"),
        ({"ingress": [{}]}, "ingress: unknown field"),
    ],
)
def test_a_policy_is_never_passed_over(change, message):
    with pytest.raises(InputError, match=message):
        require_valid_policies(build(policy() | change))


def test_a_newer_api_servers_field_is_no_mistake():
    assert rules_of(applied(policy(minVersion="1"))) == {"ingress": []}


def test_one_bad_policy_leaves_the_others():
    plugin = Plugin(build(policy("bad", policyTypes=["x"]), policy("good")))
    assert [each.key for each in plugin.policies] == ["default/good"]
    assert list(plugin.refusals) == ["default/bad"]


APP = [workload("client"), *web()]
BAD = policy(policyTypes=["x"])


@pytest.mark.parametrize("words", [["trace", "--from=deploy/client", "--to=web"], ["map"]])
def test_an_invalid_policy_is_a_caveat_in_its_own_namespace(run, words):
    assert "an invalid policy is left out" in run(words[0], [*APP, BAD], *words[1:])
    assert "invalid" not in run(words[0], [*APP, within("other", BAD)], *words[1:])


@pytest.mark.parametrize(("before", "status"), [([policy()], 1), ([], 0)])
def test_diff_tells_of_a_policy_that_has_become_invalid(run, before, status):
    shown = run("diff", APP + before, "--fail-on=regression", then=[*APP, BAD], status=status)

    assert "the API server would refuse it" in shown
    assert "refuse" not in run("diff", [*APP, BAD], then=[*APP, BAD])
