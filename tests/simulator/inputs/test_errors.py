import copy
import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.inputs import EXAMPLE_CLUSTER, build_cluster, parse
from simulator.model.cluster import InputError
from tests.support.manifests import (
    applied,
    build,
    endpoint,
    endpoint_slice,
    manifest,
    node,
    pod,
    service,
    workload,
)
from tests.support.service_specs import REFUSED_SPECS

TEXT = """\
kind: ConfigMap
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  type: NodePort
  selector:
    app: web
  ports:
    - {name: a, port: 80}
    - name: b
      port: 81
"""


def complaint(text):
    with pytest.raises(InputError) as caught:
        build_cluster(parse(text, "in.yaml"))
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("port: 81", "prot: 81", 15, "spec.ports[1].prot: unknown field; did you mean 'port'?"),
        ("port: 81", "port: '81'", 15, "spec.ports[1].port: must be a whole number, not '81'; rem"),
        ("      port: 81", "", 14, "spec.ports[1].port: is required"),
        ("app: web", "app: 1.5", 11, "spec.selector.app: must be text, not 1.5; put it in quotes"),
        ("app: web", "matchLabels: {a: b}", 11, "spec.selector.matchLabels: a Service's selector"),
        ("type: NodePort", "nodePort: 1", 9, "spec.nodePort: unknown field here; did you mean spe"),
        ("NodePort", "nodeport", 9, "spec.type: 'nodeport' is not ClusterIP, NodePort, LoadBalan"),
    ],
)
def test_an_error_names_file_line_object_and_field(old, new, line, message):
    expected = f"in.yaml:{line}: Service shop/web: {message}"
    assert complaint(TEXT.replace(old, new)).startswith(expected)


@pytest.mark.parametrize(
    ("old", "new", "meant"),
    [
        ("NodePort", "Loadbalancer", "LoadBalancer"),
        ("kind: Service", "kind: Servcie", "Service"),
        ("apiVersion: v1", "apiVersion: core/v1", "v1"),
        ("selector", "selectors", "selector"),
    ],
)
def test_near_names_are_suggested(old, new, meant):
    assert complaint(TEXT.replace(old, new)).endswith(f"did you mean {meant!r}?")


def test_lines_are_found_inside_a_json_list():
    text = json.dumps({"kind": "List", "items": [service(), service("b", type="x")]}, indent=1)
    line = text.splitlines().index('    "type": "x"') + 1
    assert complaint(text).startswith(f"in.yaml:{line}: Service default/b: spec.type:")


@pytest.mark.parametrize(("spec", "field"), REFUSED_SPECS)
def test_what_an_api_server_refuses_is_refused(spec, field):
    with pytest.raises(InputError, match=re.escape(f"Service default/web: spec.{field}: ")):
        build(service(**spec))


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([service(name, clusterIP="10.96.0.5") for name in "ab"], "ClusterIP of Service default/a"),
        (
            [service(n, type="NodePort", ports=[{"port": 1, "nodePort": 30000}]) for n in "ab"],
            "30000 is taken by Service default/a",
        ),
        ([node("a", "10.0.0.1"), node("b", "10.0.0.1")], "both have the address"),
        ([node("a", cidr="10.1.0.0/16"), node("b", cidr="10.1.2.0/24")], "overlaps 10.1.0.0/16"),
        ([node("a", cidr="10.1.0.0/30"), workload(replicas=2)], "no address is left for pod"),
        ([workload(replicas=10**9)], "limit of 500,000 pods"),
        (
            [
                workload(replicas=1001),
                *(service(f"s{n}", selector={"app": "web"}) for n in range(1000)),
            ],
            "limit of 1,000,000 endpoints",
        ),
        ([workload(replica=3)], "did you mean 'replicas'"),
        ([manifest("Deployment", "web", spec={"replicas": 2})], "Kustomize patch"),
        ([pod("a", ip="10.0.0.256")], "status.podIP: '10.0.0.256' is not an IP"),
        ([endpoint_slice(endpoint("fd00::1"))], "not of the slice's addressType"),
        ([{"kind": "Service"}], "metadata.name: is required"),
        ([{"Kind": "Service"}], "no kind; is 'Kind' misspelt"),
        ([{"kind": "\uff33ervice"}], "other than ASCII"),
        (["hello"], "expected a Kubernetes object"),
    ],
)
def test_unusable_objects_are_refused(documents, message):
    with pytest.raises(InputError, match=message):
        build(*documents)


def test_messages_cannot_drive_a_terminal():
    assert complaint(json.dumps(service("\x1b[2J\n"))).isprintable()


def test_a_dump_is_not_judged_again():
    newer = service(selectors={}, trafficDistribution="PreferRack", externalIPs=["bad"])
    assert build(applied(newer)).services["default/web"].spec.external_ips == ("bad",)


def test_an_unfamiliar_field_in_a_manifest_is_reported_and_passes():
    assumptions = build(service(warpDrive=True)).assumptions
    assert "Ignored unknown fields: spec.warpDrive of Service default/web." in assumptions


def test_other_kinds_and_groups_are_left_alone():
    knative = service("other") | {"apiVersion": "serving.knative.dev/v1"}
    others = [manifest(kind, "a") for kind in ("ServiceAccount", "PodTemplate", "Role")]
    assert list(build(knative, service(), *others).services) == ["default/web"]


def test_items_of_a_typed_list_need_no_kind():
    item = {name: value for name, value in service().items() if name in ("metadata", "spec")}
    assert list(build({"kind": "ServiceList", "items": [item]}).services) == ["default/web"]


def places(value):
    for step in value if isinstance(value, dict) else range(len(value)):
        yield value, step
        if isinstance(value[step], dict | list):
            yield from places(value[step])


SAMPLES = [
    *yaml.safe_load_all(EXAMPLE_CLUSTER.read_text()),
    service("b", ipFamilies=["IPv4"], ipFamilyPolicy="SingleStack", clusterIPs=["10.96.0.9"]),
    node("a", "10.0.0.1", "10.1.0.0/24"),
    pod("a", "a", "10.1.0.5", hostNetwork=False),
    endpoint_slice(endpoint("10.2.0.5", "b", "b")),
    manifest("ServiceCIDR", "a", spec={"cidrs": ["10.96.0.0/16"]}),
    manifest(
        "Endpoints", "b", subsets=[{"addresses": [{"ip": "10.3.0.1"}], "ports": [{"port": 1}]}]
    ),
]
ODD_VALUES = [None, "", "x", "None", "::", "::/0", "0.0.0.0/0", "10.1.0.5/32", -1, 2**70, 1.5, True]


@settings(max_examples=300)
@given(st.data(), st.booleans(), st.sampled_from([*ODD_VALUES, [], {}, [None], [[]], {"a": {}}]))
def test_no_damage_to_a_field_causes_a_crash(data, is_dump, value):
    documents = copy.deepcopy([applied(each) for each in SAMPLES] if is_dump else SAMPLES)
    found = list(places(documents))
    parent, step = found[data.draw(st.integers(0, len(found) - 1))]
    parent[step] = value
    try:
        cluster = build(*documents)
    except InputError:
        return
    assert all(each.node in cluster.nodes and each.addresses for each in cluster.pods.values())
