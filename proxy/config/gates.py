"""Feature gates. All of Kubernetes' are accepted, since clusters give every component one list."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple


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
    return chosen.get(name, whole_stage)


def gate_faults(chosen: Mapping[str, bool]) -> Iterator[str]:
    for name, value in chosen.items():
        gate = known_gates().get(name)
        if gate is None:
            yield f"{name!r} is not a feature gate of Kubernetes 1.34"
        elif gate.is_locked and value != gate.default:
            yield f"{name} is locked to {str(gate.default).lower()}"
