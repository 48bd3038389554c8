"""The simulator's scenario files, with the same expectations, on real sockets."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from e2e.lab.bed import LabBed
from e2e.lab.lab import PROGRAMS
from proxy.net import Transport
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.scenarios.runner import run_scenario


def runs_in_ci(name, program, needs_vm):
    if needs_vm:
        return program == "ours" and name in ("decision-table", "sctp")
    return program == "ours" or name == "decision-table"


def cases():
    for path in builtin_scenarios():
        scenario = load_scenario(path)
        uses_sctp = any(probe.protocol is Transport.SCTP for probe in scenario.probes())
        for mode in scenario.modes:
            needs_vm = mode == "ipvs" or uses_sctp
            for program in PROGRAMS:
                marks = [pytest.mark.full_kernel] if needs_vm else []
                if not runs_in_ci(path.stem, program, needs_vm):
                    marks.append(pytest.mark.slow)
                name = f"{path.stem}-{mode}-{program}"
                yield pytest.param(scenario, mode, program, marks=marks, id=name)


@pytest.mark.parametrize(("scenario", "mode", "program"), list(cases()))
def test_scenario(make_lab, scenario, mode, program):
    with closing(LabBed(make_lab(scenario.cluster), program, mode, scenario.options)) as bed:
        results = run_scenario(scenario, mode, bed)
    judged = [each for each in results if program == "ours" or not each.upstream_differs]
    assert judged
    failures = [str(result) for result in judged if result.faults]
    assert not failures, "\n".join(failures)


def test_a_proxy_that_does_something_else_fails_the_scenario(make_lab):
    scenario = load_scenario(next(p for p in builtin_scenarios() if p.stem == "decision-table"))
    options = replace(scenario.options, flags=("--masquerade-all",))
    with closing(LabBed(make_lab(scenario.cluster), "ours", "nftables", options)) as bed:
        results = run_scenario(scenario, "nftables", bed)
    assert any("expected the sender's address" in str(result) for result in results)
