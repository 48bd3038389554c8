"""Follow packets through a cluster's Service rules. Only these names are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simulator.api import SimulatedCluster, assert_scenario
    from simulator.model.cluster import InputError
    from simulator.model.outcome import Outcome, Verdict

__all__ = ["InputError", "Outcome", "SimulatedCluster", "Verdict", "assert_scenario"]

_HOMES = {"InputError": "model.cluster", "Outcome": "model.outcome", "Verdict": "model.outcome"}


def __getattr__(name: str) -> object:
    # Every command imports this package, so a name loads only when it is asked for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
