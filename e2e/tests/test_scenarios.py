"""The simulator's scenario files, with the same expectations, on real sockets."""

import json
from collections import Counter
from contextlib import closing
from itertools import product

import pytest
from msgspec.structs import replace

from e2e.lab.bed import LabBed
from e2e.lab.lab import PROGRAMS
from proxy.net import Transport
from simulator.scenarios.format import MODES
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.scenarios.runner import run_scenario
from tests.support.upstream_bed import BEYOND_UPSTREAM, UpstreamBed

# What must hold of a check that upstream fails by chance, besides that it is delivered.
LEFT_TO_CHANCE = {
    "Which copy wins depends on their order.": lambda result: all(
        fault.startswith("never reached") for fault in result.faults
    ),
    "Which Service wins is left to chance.": lambda result: len(result.outcomes) == 1,
}


def runs_in_ci(name, program, needs_vm):
    if needs_vm:
        return program == "ours" and name in ("decision-table", "sctp")
    return program == "ours" or name == "decision-table"


def cases():
    for path in builtin_scenarios():
        scenario = load_scenario(path)
        uses_sctp = any(probe.protocol is Transport.SCTP for probe in scenario.probes())
        for mode in filter(MODES.__contains__, scenario.modes):
            needs_vm = mode == "ipvs" or uses_sctp
            for program in ["ours"] if path.stem in BEYOND_UPSTREAM else PROGRAMS:
                marks = [pytest.mark.full_kernel] if needs_vm else []
                if not runs_in_ci(path.stem, program, needs_vm):
                    marks.append(pytest.mark.slow)
                name = f"{path.stem}-{mode}-{program}"
                yield pytest.param(scenario, mode, program, marks=marks, id=name)


@pytest.mark.parametrize(("scenario", "mode", "program"), list(cases()))
def test_scenario(make_lab, scenario, mode, program):
    lab, options = make_lab(scenario.cluster), scenario.options
    bed = (
        LabBed(lab, program, mode, options)
        if program == "ours"
        else UpstreamBed(lab, mode, options)
    )
    with closing(bed):
        results = run_scenario(scenario, mode, bed)
        if scenario.name == "counters":
            assert counts_on_debug_pages(lab) == bed.counts()
    assert results
    failures = [str(each) for each in results if each.faults and not is_excused(bed, each)]
    assert not failures, "\n".join(failures)
    if program == "upstream":
        marked = {(each.step, each.upstream_differs) for each in results if each.upstream_differs}
        differing = {(each.step, each.upstream_differs) for each in results if each.faults}
        assert [each for each in marked - differing if each[1] not in LEFT_TO_CHANCE] == []


def counts_on_debug_pages(lab):
    counts = Counter()
    for node, key in product(lab.nodes, [*lab.cluster.services, "lab/marker"]):
        page = json.loads(lab.http_get(node, 10249, f"/debug/services/{key}")[2])
        for each in page["connections"]:
            counts[(*key.split("/"), each["port"], each["outcome"])] += each["count"]
    return counts


def is_excused(bed, result):
    """Upstream must not only differ where it is said to, but in the way that is known."""
    if not isinstance(bed, UpstreamBed) or not result.upstream_differs:
        return False
    if is_known := LEFT_TO_CHANCE.get(result.upstream_differs):
        return all(each.verdict == "delivered" for each in result.outcomes) and is_known(result)
    return (result.probe, result.outcomes) in bed.known_differences


def test_a_proxy_that_does_something_else_fails_the_scenario(make_lab):
    scenario = load_scenario(next(p for p in builtin_scenarios() if p.stem == "decision-table"))
    options = replace(scenario.options, flags=("--masquerade-all",))
    with closing(LabBed(make_lab(scenario.cluster), "ours", "nftables", options)) as bed:
        results = run_scenario(scenario, "nftables", bed)
    assert any("expected the sender's address" in str(result) for result in results)
