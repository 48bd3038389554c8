"""How long a connection's first packet takes through each proxy's rules.

The machine's own pace wanders by more than the proxies differ, so their nodes take turns packet by
packet, along with a node that has no rules.
"""

import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import TypeAlias

from e2e.bench.loads import TARGET_PORT, Frontend, Workload
from e2e.bench.meter import wait_for_quiet_machine
from e2e.bench.node import FreshNode
from e2e.bench.results import Samples
from e2e.bench.tap import Tap
from e2e.lab.control_plane import ControlPlane
from e2e.lab.waiting import scaled
from proxy.net import Family, parse_address

_ROUNDS = 9
_KNOCKS_PER_ROUND = 2000
_BARE = "no proxy"
# Both run from `connect`: until the server can accept, and until the SYN reaches its pod.
_HANDSHAKE, _SYN = "first_packet", "syn"

# Microseconds, by program and span.
_Round: TypeAlias = defaultdict[tuple[str, str], list[float]]


def measure_latency(
    control_plane: ControlPlane, workload: Workload, nodes: Mapping[str, FreshNode]
) -> dict[str, Samples]:
    """By program, a sample of each measure for each round."""
    with ExitStack() as stack:
        bare = stack.enter_context(closing(FreshNode(control_plane)))
        tapped = {
            name: (node, stack.enter_context(closing(Tap(node.servers[Family.IPV4]))))
            for name, node in {**nodes, _BARE: bare}.items()
        }
        wait_for_quiet_machine()
        rounds = [_take_turns(workload, tapped, random.Random(n)) for n in range(_ROUNDS)]
    return {program: _percentiles(rounds, program) for program in nodes}


def _knocks_per_round() -> int:
    return round(_KNOCKS_PER_ROUND / scaled(1))


def _percentiles(rounds: list[_Round], program: str) -> Samples:
    samples: Samples = defaultdict(list)
    for microseconds in rounds:
        for span in (_HANDSHAKE, _SYN):
            percentiles = statistics.quantiles(microseconds[program, span], n=100)
            floor = statistics.median(microseconds[_BARE, span])
            samples[f"{span}_p50_us"].append(percentiles[49])
            samples[f"{span}_p99_us"].append(percentiles[98])
            samples[f"{span}_over_bare"].append(percentiles[49] / floor)
        arrivals = len(microseconds[program, _HANDSHAKE])
        samples["first_packets_lost"].append(_knocks_per_round() - arrivals)
    return samples


def _take_turns(
    workload: Workload, nodes: dict[str, tuple[FreshNode, Tap]], chance: random.Random
) -> _Round:
    microseconds: _Round = defaultdict(list)
    for frontend, document in chance.choices(workload.changeable, k=_knocks_per_round()):
        endpoint = Frontend(parse_address(document["endpoints"][0]["addresses"][0]), TARGET_PORT)
        for name, (node, tap) in chance.sample(list(nodes.items()), len(nodes)):
            for span, nanoseconds in _spans(node, tap, endpoint if name == _BARE else frontend):
                microseconds[name, span].append(nanoseconds / 1000)
    return microseconds


def _spans(node: FreshNode, tap: Tap, frontend: Frontend) -> Iterator[tuple[str, int]]:
    has_arrived, syn_at = node.knocker.knock(frontend), tap.last_syn()
    if has_arrived and syn_at:
        yield _HANDSHAKE, node.knocker.ended_at - node.knocker.started_at
        yield _SYN, syn_at - node.knocker.started_at
