"""`verify` must notice a fault in the rules. With `-m slow -s`, this prints how often it does."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from simulator.scenarios.format import MODES
from simulator.scenarios.loader import load_scenario
from simulator.verify.verifier import Verifier
from tests.support.mutants import mutants_of

# Why a mutant may survive, with a pattern for those that do so.
HARMLESS = {
    "Linux runs every nat chain at the NAT hook's own priority": r"priority: nat-",
    "nothing else is on that hook": r"priority: filter-(input|forward)",
    "it guards against a change made while a packet is in the rules": r"the pool changed",
    "it only counts packets": r"localhost_nps_accepted",
    "it tidies a packet for other programs": (r"KUBE-POSTROUTING: -j MARK"),
    "it matters under a firewall that drops by default": (
        r"filter (KUBE-NODE-?PORTS?:|INPUT:.* -j KUBE-NODE-?PORT)|KUBE-FORWARD|KUBE-HEALTH-CHECKS"
        r"|KUBE-SVC-ADMITTED"
    ),
    "it is for forged packets to 127.0.0.0/8": r"KUBE-FIREWALL",
    "it is for a node that holds the load balancer's address": (
        r"sources: (\S+) \. \d+ \. \1$|KUBE-FW-\w+: -s 198\.51\.100\."
    ),
    "it is for an endpoint on another node, which never hairpins here": (
        r"(hairpins|HAIRPIN): (-s )?10\.244\.2\."
    ),
    "it is for an endpoint that leaves the pool, which the scenarios test": r"cluster.* delete @",
    "it serves a client that finds no room for a pin, which the lab tests": (
        r"no room for a pin|pools-of-\d: (198\.51\.100\.222|10\.105\.104\.89|tcp \. 31467) "
    ),
    "it only cuts the search short": (
        r": return$|nat KUBE-.* -j ACCEPT$|--ctstate \S+ -j RETURN$|KUBE-MASQ-NONE"
    ),
    "another rule gives the same result": (
        r"refused-frontends: 10\.|FORWARD:.* -j KUBE-EXTERNAL-SERVICES|from a Service's address"
        r"|KUBE-MASQ-NODE: 10\.244\.|virtual server (10\.\S+:80|\S+:30080)/"
    ),
}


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


def excuse(mutant):
    return next((why for why, pattern in HARMLESS.items() if re.search(pattern, str(mutant))), None)


@pytest.mark.parametrize("mode", MODES)
def test_a_few_faults_of_each_kind_are_caught(varied, mode):
    trial = Trial(varied, mode)
    harmful = [mutant for mutant in trial.mutants if not excuse(mutant)]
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
    for why, count in Counter(map(excuse, survivors)).items():
        print(f"  {count} survived because {why}")
    assert [str(mutant) for mutant in survivors if not excuse(mutant)] == []
