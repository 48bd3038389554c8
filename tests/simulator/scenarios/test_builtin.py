import pytest

from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.scenarios.simulated import simulate


@pytest.mark.parametrize(
    ("scenario", "mode"),
    [
        pytest.param(scenario, mode, id=f"{scenario.name}-{mode}")
        for scenario in map(load_scenario, builtin_scenarios())
        for mode in scenario.modes
    ],
)
def test_passes_in_both_families(scenario, mode):
    results = simulate(scenario, mode)

    assert [str(result) for result in results if result.faults] == []
    assert {len(result.probe.address) for result in results} == {4, 16}
