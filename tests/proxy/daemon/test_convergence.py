"""Whatever happened before, the kernel ends as a fresh start on the final objects leaves it."""

import logging
import math
from collections import Counter

import pytest

from proxy.backends import load_mode, mode_names
from proxy.cluster.reflector import Reflector
from proxy.daemon.family_sync import FamilySync
from proxy.net import Family
from tests.support.loop_rig import LoopRig
from tests.support.ordeal import Ordeal

ROUND = 50

pytestmark = pytest.mark.parametrize("mode", mode_names())


@pytest.fixture(autouse=True)
def _quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def endure(mode, seed, rounds):
    ordeal = Ordeal(mode, seed)
    # While a tenth of calls fail, a sync that makes dozens seldom ends. So some rounds are milder.
    for failure_rate in [0.1] * rounds + [0.01] * (1 + rounds // 5):
        ordeal.run(ROUND, failure_rate)
        ordeal.check()
    ordeal.run_calmly(ROUND // 2)
    ordeal.delete_services()
    return ordeal.seen


def test_the_kernel_converges(mode):
    seen = sum((endure(mode, seed, rounds=1) for seed in range(2)), Counter())
    upsets = {"repeat_events", "relist", "restart", "vandalise", "failed sync", "repair"}
    assert upsets <= seen.keys()


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("tenth", range(10))
def test_the_kernel_converges_through_100_000_steps(mode, tenth):
    """Run with -s to see what happened in them."""
    seeds = range(10 * tenth, 10 * tenth + 10)
    print(mode, seeds, dict(sum((endure(mode, seed, rounds=20) for seed in seeds), Counter())))


def backend_class(mode):
    rig = LoopRig(f"--proxy-mode={mode}")
    return type(load_mode(mode).create(rig.kernel, Family.IPV4, rig.settings))


def ignore_drift(monkeypatch, mode):
    monkeypatch.setattr(backend_class(mode), "has_drifted", lambda self: False)


def forget_deletions(monkeypatch, mode):
    apply = backend_class(mode).apply

    def careless(self, plan, changed):
        apply(self, plan, [key for key in changed if key in plan.services])

    monkeypatch.setattr(backend_class(mode), "apply", careless)


def never_retry(monkeypatch, mode):
    lose = FamilySync._lose_track
    monkeypatch.setattr(FamilySync, "_lose_track", lambda self, retry_in: lose(self, math.inf))


def relist_without_deletions(monkeypatch, mode):
    relist = Reflector._list

    def careless(self):
        self._versions = {}
        relist(self)

    monkeypatch.setattr(Reflector, "_list", careless)


@pytest.mark.parametrize(
    "sabotage",
    [
        forget_deletions,
        *[
            pytest.param(each, marks=pytest.mark.slow)
            for each in (ignore_drift, never_retry, relist_without_deletions)
        ],
    ],
)
def test_a_careless_proxy_is_found_out(mode, sabotage, monkeypatch):
    sabotage(monkeypatch, mode)
    with pytest.raises(AssertionError, match="differs from a fresh start"):
        [endure(mode, seed, rounds=4) for seed in range(30)]
