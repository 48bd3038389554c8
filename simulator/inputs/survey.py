"""All that was found in an input that may hold several clusters."""

from typing import NamedTuple

from simulator.model.cluster import Cluster


class PassedOver(NamedTuple):
    path: str
    reason: str
    # It holds objects that should have been judged: its render failed, or its program is missing.
    is_failure: bool = False


class Survey(NamedTuple):
    clusters: list[Cluster]
    passed_over: list[PassedOver]
