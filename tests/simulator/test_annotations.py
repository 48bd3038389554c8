"""This proxy's annotations in manifests, through each of the simulator's commands."""

import json
from random import Random

import pytest
import yaml
from msgspec.structs import replace

from proxy.cluster.objects import Annotations, Metadata, Service
from proxy.plan.annotations import read_extras
from proxy.plan.capabilities import Extra
from proxy.settings import Settings
from simulator.cli import main
from simulator.inputs import build_cluster, parse
from simulator.verify.oracle.annotations import EVERY_ANNOTATION, asks_of
from simulator.verify.verifier import Verifier
from tests.support.scenarios import web

SPLIT = "web-canary-*=5,web-*=95"
RANGES = "10000-20000/UDP"


def deployment(name, replicas):
    container = {"name": "main", "image": "web", "ports": [{"containerPort": 80}]}
    labels = {"app": "web", "track": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def manifests(notes, replicas=2, canaries=1, **spec):
    service = web(selector={"app": "web"}, **spec)
    service["metadata"]["annotations"] = {
        name if "/" in name else f"kube-proxy-py/{name}": value for name, value in notes.items()
    }
    documents = [service, deployment("web", replicas), deployment("web-canary", canaries)]
    return yaml.safe_dump_all(documents)


@pytest.fixture
def run(tmp_path, capsys):
    def command(name, text, *arguments):
        (path := tmp_path / "app.yaml").write_text(text)
        status = main([name, "-q", "-f", str(path), *arguments])
        out, err = capsys.readouterr()
        return status, out or err

    return command


def test_the_oracle_and_the_plan_read_any_value_alike():
    random = Random(0)
    pieces = [
        *("web-*", "a?", "A", "=", "=5", "=0", "=10001", "%", ",", ",", "\n", " ", "80", "-90"),
        *("0", "-", "65536", "/UDP", "/tcp", "/", "true", "True", "source-hash", "a=1,", "7,"),
    ]
    valid = 0
    for _ in range(4000):
        text = "".join(random.choices(pieces, k=random.randint(1, 4)))
        notes = Annotations(**dict.fromkeys(EVERY_ANNOTATION, text))
        service = Service(Metadata(annotations=notes))
        asks, extras = (
            asks_of(service, EVERY_ANNOTATION),
            read_extras(service, frozenset(Extra), []),
        )
        for name in EVERY_ANNOTATION - {"port_ranges"}:
            assert getattr(asks, name) == getattr(extras, name), text
        ports = {(each, port) for each, (a, b) in extras.port_ranges for port in range(a, b + 1)}
        assert {(each, port) for each, held in asks.port_ranges for port in held} == ports, text
        valid += bool(asks.split or asks.port_ranges)
    assert valid > 100


def failures(notes, rules_of, **spec):
    """Of `verify`, where node-2's rules are those of other annotations."""
    wanted, other = (
        build_cluster(parse(manifests(each, 4, **spec), "app.yaml"), 2)
        for each in (notes, rules_of)
    )
    verifier = Verifier(wanted, Settings())
    simulation, [*_, node] = verifier.simulation, wanted.nodes
    cluster, simulation.fleet.cluster = simulation.cluster, replace(wanted, services=other.services)
    simulation.kernel(node)
    simulation.fleet.cluster = cluster
    return [failure.problem for _, failure in verifier.check() if failure]


@pytest.mark.parametrize(
    ("notes", "wrong", "words"),
    [
        ({"split": SPLIT}, {"split": "web-canary-*=6,web-*=94"}, "5% delivered"),
        ({"split": "web-canary-*=1,web-*=10000"}, {}, "0.01% delivered"),
        ({"balance": "source-hash"}, {}, "a hash to pick one of"),
        ({"balance": "source-hash"}, {"split": "web-0=1"}, "to part"),
        ({"balance": "source-hash"}, {"balance": "source-hash", "split": "*1=1,*=4"}, "to hash to"),
        ({"port-ranges": RANGES}, {"port-ranges": "10001-20000/UDP"}, ":10000"),
        ({"port-ranges": RANGES}, {"port-ranges": "10000-19999/UDP"}, ":20000"),
        ({"port-ranges": RANGES}, {"port-ranges": "9999-20000/UDP"}, ":9999"),
        ({"port-ranges": RANGES}, {"port-ranges": "10000-20001/UDP"}, ":20001"),
    ],
)
def test_verify_passes_the_right_rules_and_fails_others(notes, wrong, words):
    assert failures(notes, notes) == []
    assert any(words in each for each in failures(notes, wrong))


def trace(run, notes, to, *more, **spec):
    status, out = run("trace", manifests(notes, **spec), "--from", "web-0", "--to", to, *more)
    assert status != 2, out
    return out


def test_trace_shows_a_splits_shares(run):
    story = json.loads(trace(run, {"split": SPLIT}, "svc/web:80", "-o", "json"))

    assert [round(each["probability"], 6) for each in story["outcomes"]] == [0.475, 0.475, 0.05]
    assert story["notes"] == ["the shares follow the Service's split: web-canary-*=5, web-*=95"]


def test_trace_shows_a_hashs_one_endpoint_and_why(run):
    story = json.loads(trace(run, {"balance": "source-hash"}, "svc/web:80", "-o", "json"))

    [outcome], [note] = story["outcomes"], story["notes"]
    assert f"picks {outcome['destination']} out of 3 endpoints" in note
    assert "a real cluster's pods have other addresses" in note


def test_trace_names_the_service_of_a_port_in_a_range(run):
    out = trace(run, {"port-ranges": RANGES}, "svc/web:15000")
    assert ":15000/UDP, ClusterIP of Service default/web:UDP-ranges" in out
    assert "rejected" not in out

    out = trace(run, {"port-ranges": RANGES}, "svc/web:15000", "--proxy-mode=iptables")
    assert "has no port 15000/UDP" in out
    assert "iptables mode can't honour it" in out


def findings(run, text, *flags):
    found = json.loads(run("check", text, "-o", "json", *flags)[1])["findings"]
    assert all(each["line"] for each in found)
    return [
        f"{each['severity']} {each['code']} {each['message']}. {each['remedy']}" for each in found
    ]


@pytest.mark.parametrize("canaries", [0, 1])
def test_check_finds_nothing_in_sound_annotations(run, canaries):
    notes = {
        "split": f"{SPLIT},*=0",
        "balance": "source-hash",
        "port-ranges": RANGES,
        "local-fallback": "true",
        "close-connections": "true",
        "kube-proxy-sim/ignore": "scaled-to-zero",
        "example.com/split": "anything",
    }

    assert findings(run, manifests(notes, 1, canaries, internalTrafficPolicy="Local")) == []


@pytest.mark.parametrize(
    ("notes", "spec", "start", "words"),
    [
        ({"split": "web-*=half"}, {}, "error annotation-ignored", "is not like"),
        ({"port-ranges": "1," * 33}, {}, "error annotation-ignored", "the limit is 32"),
        ({"balance": "x" * 5000}, {}, "error annotation-ignored", "4096 characters"),
        ({"spilt": SPLIT}, {}, "warning annotation-ignored", "mean kube-proxy-py/split?"),
        (
            {"kube-proxy.py/balance": "random"},
            {},
            "warning annotation-ignored",
            "mean kube-proxy-py/",
        ),
        ({"weights": "1"}, {}, "warning annotation-ignored", "knows split, balance"),
        (
            {"split": "canary-*=5,web-*=95"},
            {},
            "warning split-pattern",
            "'canary-*' matches no pod",
        ),
        ({"split": "web-0=5,web-*=95"}, {}, "warning split-pattern", "'web-0' matches no pod"),
        (
            {"split": "web-*=95,web-canary-*=5"},
            {},
            "warning split-pattern",
            "narrower pattern first",
        ),
        (
            {"split": SPLIT},
            {"type": "ClusterIP", "clusterIP": "None"},
            "warning annotation-ignored",
            "no ClusterIP",
        ),
        (
            {"port-ranges": RANGES},
            {"externalIPs": ["192.0.2.11"]},
            "warning annotation-ignored",
            "applies no range",
        ),
    ],
)
def test_check_reports_an_annotation_that_has_no_effect(run, notes, spec, start, words):
    [finding] = findings(run, manifests(notes, **spec))

    assert finding.startswith(start)
    assert words in finding


def test_check_reports_what_the_mode_cannot_honour(run):
    text = manifests({"split": SPLIT, "local-fallback": "true"})

    [finding] = findings(run, text, "--proxy-mode=ipvs")

    assert "kube-proxy-py/split: nodes in ipvs mode can't honour it" in finding


@pytest.mark.parametrize(
    ("notes", "is_regression", "words"),
    [
        ({"split": SPLIT}, False, "default/web-canary-0:80 5% -> 50%"),
        ({"balance": "source-hash"}, False, "address no longer picks its endpoint"),
        ({"close-connections": "true"}, False, "are no longer reset"),
        ({"port-ranges": RANGES}, True, "ClusterIP: delivered -> rejected"),
        ({"local-fallback": "true"}, True, "ClusterIP: delivered -> dropped"),
    ],
)
def test_diff_shows_what_going_back_to_upstream_loses(run, notes, is_regression, words):
    policy = "Local" if "local-fallback" in notes else "Cluster"
    text = manifests(notes, 1, internalTrafficPolicy=policy)

    status, out = run("diff", text, "--fail-on=regression", "--then", "--upstream")

    assert words in out
    assert "more endpoints" not in out
    assert status == is_regression


def test_diff_does_not_take_one_clients_hash_for_all(run):
    text = manifests({"balance": "source-hash"}, 1, externalTrafficPolicy="Local")

    found = json.loads(run("diff", text, "--upstream", "-o", "json")[1])

    assert (found["changes"], len(found["otherChanges"])) == ([], 1)


def test_without_annotations_it_loses_only_the_counters(run):
    assert run("diff", manifests({}), "--upstream")[0] == 0
    assert "no longer counted" in run("diff", manifests({}), "--service-metrics", "--upstream")[1]


def test_map_follows_a_fallback(run):
    def page(notes):
        return run(
            "map", manifests(notes, 1, 0, internalTrafficPolicy="Local") + "---\n" + CLIENTS
        )[1]

    assert "internalTrafficPolicy is Local" in page({})
    assert "internalTrafficPolicy is Local" not in page({"local-fallback": "true"})


CLIENTS = yaml.safe_dump(deployment("client", 3)).replace("app: web", "app: client")


def test_check_finds_a_policy_that_forgets_a_range(run):
    spec = {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec}
    text = manifests({"port-ranges": RANGES}) + "---\n"

    found = findings(run, text + yaml.safe_dump(policy | {"metadata": {"name": "web"}}))

    assert {each.partition(" is cut off")[0] for each in found} == {
        f"error policy-blocks-service port {port}/UDP" for port in (10000, 20000)
    }
