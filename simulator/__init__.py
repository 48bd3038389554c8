"""Follow packets through a cluster's Service rules. Only these names are public."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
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


def _refuse_shadows() -> None:
    """Our other packages have common names, which a user's own files may take."""
    for name in ("fakes", "proxy"):
        spec, ours = find_spec(name), Path(__file__).resolve().parents[1] / name
        if spec and spec.origin and Path(spec.origin).resolve().parent != ours:
            raise ImportError(
                f"{spec.origin} hides kube-proxy-py's own package {name!r}, in {ours}; "
                "rename it, or take its folder off the import path"
            )


_refuse_shadows()
