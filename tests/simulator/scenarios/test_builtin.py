import pytest

from simulator.scenarios.format import MODES
from simulator.scenarios.loader import builtin_scenarios, load_scenario
from simulator.scenarios.simulated import simulate


@pytest.fixture(scope="module", params=builtin_scenarios(), ids=lambda path: path.stem)
def scenario(request):
    return load_scenario(request.param)


@pytest.mark.parametrize("mode", MODES)
def test_passes_in_both_families(scenario, mode):
    results = simulate(scenario, mode)

    assert [str(result) for result in results if result.faults] == []
    assert {len(result.probe.address) for result in results} == {4, 16}
