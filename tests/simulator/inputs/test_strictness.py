import pytest

from simulator.inputs import build_cluster, parse
from simulator.model.cluster import InputError
from tests.support.kubectl_cases import ACCEPTED, AMBIGUOUS, READ_ALIKE, REFUSED, service


def build(text, is_sketch=False):
    return build_cluster(parse(text, "in.yaml", is_sketch))


@pytest.mark.parametrize("text", ACCEPTED + READ_ALIKE, ids=range(len(ACCEPTED + READ_ALIKE)))
def test_what_kubectl_accepts_is_accepted(text):
    assert len(build(text).sources) == 1


@pytest.mark.parametrize(("text", "complaint"), REFUSED + AMBIGUOUS, ids=lambda text: text[-20:])
def test_what_kubectl_refuses_is_refused(text, complaint):
    with pytest.raises(InputError, match=complaint):
        build(text)


@pytest.mark.parametrize(("text", "_"), AMBIGUOUS, ids=range(len(AMBIGUOUS)))
def test_an_export_may_hold_old_spellings_of_addresses(text, _):
    assert build(text.replace("metadata: {name", "metadata: {uid: u, name")).sources


def test_a_scenarios_objects_are_not_held_to_kubectls_rules():
    text = service("selector: {a: y}, clusterIPs: [10.96.0.050]", "annotations: {port: 90}")
    assert build(text, is_sketch=True).documents["Service", "default/s"]["spec"]["selector"] == {
        "a": "y"
    }


def test_a_repeated_key_is_mentioned():
    said = "Where a key is given twice, the later one counts: spec.selector.a of Service default/s."
    assert said in build(service("selector: {a: b, a: c}")).assumptions
