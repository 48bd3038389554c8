import re

import pytest

from simulator.model.cluster import InputError
from simulator.policy.plugin import Plugin
from tests.support.manifests import applied, build
from tests.support.policies import policy
from tests.support.policy_specs import ACCEPTED_POLICIES, REFUSED_POLICIES, rules_of


@pytest.mark.parametrize(("spec", "rules"), ACCEPTED_POLICIES)
def test_defaults(spec, rules):
    assert rules_of(policy(**spec)) == rules


@pytest.mark.parametrize(("spec", "message"), REFUSED_POLICIES)
def test_a_refusal_names_the_file_object_and_field(spec, message):
    place = r"test\.yaml: NetworkPolicy default/guard: spec\..*"
    with pytest.raises(InputError, match=place + re.escape(message)):
        Plugin(build(policy(**spec)))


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
        Plugin(build(policy() | change))


def test_a_newer_api_servers_field_is_no_mistake():
    assert rules_of(applied(policy(minVersion="1"))) == {"ingress": []}


def test_one_bad_policy_leaves_the_others():
    plugin = Plugin(build(policy("bad", policyTypes=["x"]), policy("good")), keep_going=True)
    assert [each.key for each in plugin.policies] == ["default/good"]
    assert len(plugin.errors) == 1
