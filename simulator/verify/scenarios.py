"""Scenarios as suites of `verify`."""

from simulator.scenarios.runner import Result
from simulator.scenarios.script import Scenario
from simulator.scenarios.simulated import simulate
from simulator.verify.report import Failure, Suite


def scenario_suite(scenario: Scenario, mode: str) -> Suite:
    suite = Suite(name=scenario.name, mode=mode)
    for result in simulate(scenario, mode):
        suite.record(result.step, _failure(result) if result.faults else None)
    return suite


def _failure(result: Result) -> Failure:
    why = "; ".join(dict.fromkeys(each.reason for each in result.outcomes if each.reason))
    return Failure(result.connection, "; ".join(result.faults) + (why and f" ({why})"))
