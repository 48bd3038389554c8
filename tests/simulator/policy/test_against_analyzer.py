"""The evaluator against np-guard's network-config-analyzer, which shares nothing with it."""

import json
import re
import subprocess
import sys
import venv
from collections import defaultdict
from itertools import permutations, product

import pytest
import yaml

from proxy.net import Transport, parse_address
from simulator.policy.model import Direction
from simulator.policy.plugin import Passage, Plugin
from tests.support.manifests import build, manifest
from tests.support.policies import (
    POD_LABELS,
    PORTS,
    RandomPolicies,
    block,
    namespace,
    policy,
    within,
)

pytestmark = pytest.mark.slow

REQUIREMENT = "network-config-analyzer==2.1.0"
SEEDS = range(300)
OUTSIDE = ["203.0.113.3", "203.0.113.9", "203.0.113.200", "192.0.2.1", "192.0.2.99", "8.8.8.8"]
OUTSIDE += ["2001:db8:3::1", "2001:db8:3::2", "2001:db8:9::1"]
PORTS_TRIED = sorted({port + step for port in PORTS for step in (-1, 0, 10, 11)})
# One process for all the files, since it takes longer to start than to answer.
DRIVER = """
import sys
from nca.nca_cli import nca_main
for name in sys.argv[1:]:
    options = ["-o", "txt_no_fw_rules", "--output_endpoints", "pods", "--print_ipv6"]
    nca_main(["--connectivity", "-r", name, "--file_out", name + ".out", *options])
"""
_HAS_APP = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
# With each of these in `default`, we allow red/client to reach default/server and the reverse, and
# the analyser doesn't.
KNOWN_DIFFERENCES = {
    # The API has the podSelector choose among the pods of the selected namespaces.
    "it confines Exists to the policy's namespace": policy(
        ingress=[{"from": [{"namespaceSelector": {}, "podSelector": _HAS_APP}]}]
    ),
    # The API server's default is Ingress alone, as the lab's test of validation shows.
    "it takes an empty list for an egress section": policy(ingress=[{}], egress=[]),
    # The API server takes them, and the policy relates only to the types that it lists.
    "it refuses rules of an unlisted type": policy(
        policyTypes=["Ingress"], ingress=[{}], egress=[{"to": [block("8.0.0.0/8")]}]
    ),
    # The API says that these "should" be outside addresses, and leaves the rest to the plugin.
    "it never matches an ipBlock with a pod": policy(ingress=[{"from": [block("0.0.0.0/0")]}]),
}


def documents_of(seed):
    maker = RandomPolicies(seed)
    namespaces = maker.namespaces()
    pods = [
        within(
            namespaces[number % 3]["metadata"]["name"],
            manifest(
                "Pod",
                f"pod{number}",
                maker.pod_labels(),
                apiVersion="v1",
                spec={"containers": [{"name": "main", "ports": maker.container_ports()}]},
            ),
        )
        for number in range(7)
    ]
    return [*namespaces, *pods, *maker.policies(8)]


def as_it_takes_it(document):
    """The same policy, in words that avoid KNOWN_DIFFERENCES."""
    if document["kind"] != "NetworkPolicy":
        return document
    spec = json.loads(json.dumps(document["spec"]), object_hook=_without_exists)
    types = spec.get("policyTypes", ["Ingress", "Egress"] if spec.get("egress") else ["Ingress"])
    for unlisted in {"Ingress", "Egress"} - set(types):
        spec.pop(unlisted.lower(), None)
    return document | {"spec": spec}


def _without_exists(part):
    operator = {"Exists": "In", "DoesNotExist": "NotIn"}.get(part.get("operator"))
    values = POD_LABELS.get(part.get("key"))
    return part | {"operator": operator, "values": values} if operator and values else part


@pytest.fixture(scope="module")
def analyse(tmp_path_factory):
    """It pins its own versions of libraries that we use too, so it gets an environment."""
    folder = tmp_path_factory.mktemp("analyzer")
    venv.create(folder / "env", with_pip=True)
    python = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", REQUIREMENT], check=True)

    def listings(inputs):
        """None for an input that it refuses."""
        place = tmp_path_factory.mktemp("inputs")
        paths = [place / f"{number}.yaml" for number in range(len(inputs))]
        for documents, path in zip(inputs, paths, strict=True):
            path.write_text(yaml.safe_dump_all(documents))
        subprocess.run([python, "-c", DRIVER, *paths], check=True, capture_output=True)
        outputs = [path.with_suffix(".yaml.out") for path in paths]
        return [each.read_text() if each.exists() else None for each in outputs]

    return listings


@pytest.fixture(scope="module")
def listings(analyse):
    return analyse([list(map(as_it_takes_it, documents_of(seed))) for seed in SEEDS])


class Analysis:
    """Reads lines such as `a/x => a/y : {protocols:TCP,dst_ports:90-95,8080}`."""

    def __init__(self, listing):
        self._connections = defaultdict(list)
        for source, destination, text in re.findall(r"^(\S+) => (\S+) : (.*)$", listing, re.M):
            self._connections[source, destination].append(text)

    def between(self, source, destination):
        return {
            (protocol, port)
            for (first, second), texts in self._connections.items()
            if _is_in(source, first) and _is_in(destination, second)
            for text, protocol, port in product(texts, Transport, PORTS_TRIED)
            if _allows(text, protocol.name, port)
        }


def _is_in(party, name):
    if party.pod or "/" in name:
        return bool(party.pod) and party.pod.key == name
    first, _, last = name.partition("-")
    low, high = parse_address(first), parse_address(last or first)
    return len(low) == len(party.address) and low <= party.address <= high


def _allows(text, protocol, port):
    if text == "All connections":
        return True
    for cube in re.findall(r"{(.*?)}", text):
        protocols, _, ports = cube.partition("dst_ports:")
        spans = [[int(n) for n in span.split("-")] for span in ports.split(",") if span]
        has_protocol = not protocols or (protocol in protocols) != ("all but" in protocols)
        if has_protocol and (not spans or any(span[0] <= port <= span[-1] for span in spans)):
            return True
    return False


def judgement_of(plugin, source, destination, protocol, port):
    ends = {"source": source, "destination": destination, "protocol": protocol, "port": port}
    return plugin.judge([Passage(direction=each, **ends) for each in reversed(Direction)])


def rests_on_an_ip_block(judgement):
    return not judgement.refusal and any("ipBlock" in each for each in judgement.caveats)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_connections_are_allowed(listings, seed, record_property):
    cluster = build(*documents_of(seed))
    plugin, analysis = Plugin(cluster), Analysis(listings[seed])
    pods = [plugin.parties.at(ip) for pod in cluster.pods.values() for ip in pod.addresses]
    outside = [plugin.parties.at(parse_address(text)) for text in OUTSIDE]
    pairs = [
        (source, destination)
        for source, destination in permutations([*pods, *outside], 2)
        if len(source.address) == len(destination.address) and source.pod != destination.pod
    ]
    for source, destination in pairs:
        ours = {
            spot
            for spot in product(Transport, PORTS_TRIED)
            for judgement in [judgement_of(plugin, source, destination, *spot)]
            if not judgement.refusal and not rests_on_an_ip_block(judgement)
        }
        names = [each.pod.key if each.pod else each.address for each in (source, destination)]
        assert ours == analysis.between(source, destination), names
    record_property("connections", len(pairs) * len(Transport) * len(PORTS_TRIED))


@pytest.mark.parametrize("name", KNOWN_DIFFERENCES)
def test_each_known_difference_is_still_there(analyse, name):
    spec = {"containers": [{"name": "main"}]}
    documents = [namespace("default"), namespace("red"), KNOWN_DIFFERENCES[name]]
    for home, pod in (("red", "client"), ("default", "server")):
        documents.append(
            within(home, manifest("Pod", pod, {"app": "a"}, apiVersion="v1", spec=spec))
        )
    cluster = build(*documents)
    plugin, [listing] = Plugin(cluster), analyse([documents])
    both_ways = list(permutations(plugin.parties.at(p.addresses[0]) for p in cluster.pods.values()))
    assert not any(judgement_of(plugin, *ends, Transport.TCP, 80).refusal for ends in both_ways)
    if "refuses" in name:
        assert listing is None
    else:
        assert sorted(bool(Analysis(listing).between(*ends)) for ends in both_ways) == [False, True]
