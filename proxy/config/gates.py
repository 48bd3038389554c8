"""Feature gates. Any name is accepted, since clusters give every component one list."""

import difflib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Locked gates that shape rules. Asked to turn one off, the proxy would route otherwise than told.
_ALWAYS_ON = (
    "LoadBalancerIPMode",
    "NFTablesProxyMode",
    "ServiceTrafficDistribution",
    "TopologyAwareHints",
)


class Gate(NamedTuple):
    stage: str
    default: bool
    is_locked: bool


@cache
def known_gates() -> dict[str, Gate]:
    lines = Path(__file__).with_name("gates.txt").read_text(encoding="ascii").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: Gate(stage, on == "true", bool(locked)) for name, stage, on, *locked in rows}


def is_enabled(name: str, chosen: Mapping[str, bool]) -> bool:
    gate = known_gates()[name]
    whole_stage = chosen.get(f"All{gate.stage.title()}", gate.default)
    return gate.default if gate.is_locked else chosen.get(name, whole_stage)


def gate_faults(chosen: Mapping[str, bool]) -> Iterator[str]:
    return (f"{name} is locked to true" for name in _ALWAYS_ON if chosen.get(name) is False)


def gate_warnings(chosen: Mapping[str, bool]) -> Iterator[str]:
    for name, value in chosen.items():
        gate = known_gates().get(name)
        if gate is None:
            near = difflib.get_close_matches(name[:64], known_gates(), n=1, cutoff=0.9)
            hint = f"; did you mean {near[0]}?" if near else ""
            yield f"the unknown feature gate {name!r} is ignored{hint}"
        elif gate.is_locked and value != gate.default:
            yield f"the feature gate {name} is ignored: it is locked in Kubernetes 1.34"
