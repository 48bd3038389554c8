"""Loading and checking a cluster grow with its size, and not with nodes times Services."""

import cProfile
import pstats

import pytest

from e2e.bench.simulator.clusters import Shape, documents
from proxy.settings import Settings
from simulator.check import near_misses
from simulator.check.engine import findings_in
from simulator.inputs import Sourced, build_cluster
from simulator.inputs.inventory import Inventory
from simulator.inputs.schema import PodSpec
from simulator.inputs.workloads import Scheduler
from simulator.model.pods import Pod


def as_it_is(_):
    pass


def local_everywhere(each):
    if each["kind"] == "Service":
        each["spec"]["internalTrafficPolicy"] = "Local"


def selecting_nothing(each):
    if each["kind"] == "Service":
        each["spec"]["selector"] = {"app": "absent"}


def with_refused_pods(each):
    if each["kind"] == "Deployment":
        each["spec"]["replicas"] = -1


def on_unnamed_hosts(each):
    if each["kind"] == "Pod":
        each["spec"] |= {"hostNetwork": True, "nodeName": ""}
        each["status"] |= {"podIP": each["status"]["hostIP"], "podIPs": each["status"]["hostIPs"]}


def sources(form, size, alter=as_it_is):
    found = list(documents(Shape(form, services=size, endpoints=2, nodes=size)))
    for each in found:
        alter(each)
    return [Sourced(each, "in.json") for each in found]


def calls_to_check(given):
    with cProfile.Profile() as profile:
        findings_in(build_cluster(given, keep_going=True), Settings())
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("form", "alter"),
    [
        ("slices", as_it_is),
        ("daemonset", local_everywhere),
        ("deployments", as_it_is),
        ("deployments", selecting_nothing),
        ("deployments", with_refused_pods),
        ("export", as_it_is),
        ("export", on_unnamed_hosts),
    ],
)
def test_four_times_the_nodes_and_services_take_four_times_the_calls(form, alter, monkeypatch):
    monkeypatch.setattr(near_misses, "_MOST_CANDIDATES", 5)
    _, few, many = (calls_to_check(sources(form, size, alter)) for size in (2, 40, 160))
    assert many < 4.1 * few


def test_keeping_a_pod_on_its_node_takes_no_search_of_all_the_nodes():
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    earlier = {"default/a": Pod("default/a", Name("node-99"), ())}
    scheduler = Scheduler(Inventory(sources("slices", 100), "default", False), earlier)
    eligible = scheduler.eligible(PodSpec(), "")
    chosen = scheduler.choose("default/a", eligible, "default/a", 0)
    assert (Name.comparisons, chosen) == (1, "node-99")
