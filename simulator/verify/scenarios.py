"""Scenarios as suites of `verify`."""

from simulator.scenarios.script import Scenario
from simulator.scenarios.simulated import simulate
from simulator.verify.report import Failure, Suite


def scenario_suite(scenario: Scenario, mode: str) -> Suite:
    suite = Suite(name=scenario.name, mode=mode)
    for result in simulate(scenario, mode):
        failure = Failure(result.connection, "; ".join(result.faults)) if result.faults else None
        suite.record(result.step, failure)
    return suite
