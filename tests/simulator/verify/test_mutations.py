"""`verify` must notice a fault in the rules. With `-m slow -s`, this prints how often it does."""

from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from simulator.scenarios.format import MODES
from simulator.scenarios.loader import load_scenario
from simulator.verify.verifier import Verifier
from tests.support.mutants import mutants_of
from tests.support.survivors import EXCUSES, excuse


@pytest.fixture(scope="module")
def varied():
    return load_scenario(Path(__file__).with_name("varied.yaml"))


class Trial:
    def __init__(self, varied, mode):
        self._cluster, self._settings = varied.cluster, varied.options.settings(mode)
        verifier, mutants = self._fresh()
        self.mutants = list(mutants)
        assert [failure for _, failure in verifier.check() if failure] == []

    def is_caught(self, mutant):
        verifier, mutants = self._fresh()
        next(islice(mutants, self.mutants.index(mutant), None)).apply()
        return any(failure for _, failure in verifier.check())

    def _fresh(self):
        verifier = Verifier(self._cluster, self._settings, ["node-1"])
        endpoints = [pod.addresses[0] for pod in self._cluster.pods.values()]
        return verifier, mutants_of(verifier.simulation.kernel("node-1"), endpoints)


@pytest.mark.parametrize("mode", MODES)
def test_a_few_faults_of_each_kind_are_caught(varied, mode):
    trial = Trial(varied, mode)
    harmful = [mutant for mutant in trial.mutants if not excuse(mode, mutant)]
    kinds = {mutant.kind for mutant in harmful}
    by_kind = [[mutant for mutant in harmful if mutant.kind == kind] for kind in sorted(kinds)]
    chosen = [mutant for each in by_kind for mutant in each[:: max(1, len(each) // 3)]]

    assert kinds >= {"drop a rule", "swap an endpoint", "lose a masquerade"}
    assert [str(mutant) for mutant in chosen if not trial.is_caught(mutant)] == []


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("mode", MODES)
def test_every_fault_is_caught_or_explained(varied, mode):
    trial = Trial(varied, mode)

    survivors = [mutant for mutant in trial.mutants if not trial.is_caught(mutant)]

    missed = Counter(mutant.kind for mutant in survivors)
    print(f"\n{mode}: {len(trial.mutants) - len(survivors)} of {len(trial.mutants)} caught")
    for kind, count in Counter(mutant.kind for mutant in trial.mutants).items():
        print(f"  {kind}: {count - missed[kind]} of {count}")
    excused = [mutant for mutant in trial.mutants if excuse(mode, mutant)]
    assert list(map(str, survivors)) == list(map(str, excused))
    counts = Counter(excuse(mode, mutant) for mutant in survivors)
    assert counts == {each: each.count for each in EXCUSES[mode]}
