"""How long a connection's first packet takes through each proxy's rules.

The machine's own pace wanders by more than the proxies differ, so their nodes take turns packet by
packet, along with a node that has no rules.
"""

import random
import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing

from e2e.bench.knocker import Knocker
from e2e.bench.loads import TARGET_PORT, Frontend, Workload
from e2e.bench.meter import wait_for_quiet_machine
from e2e.bench.node import FreshNode
from e2e.bench.results import Samples
from e2e.lab.control_plane import ControlPlane
from e2e.lab.waiting import scaled
from proxy.net import parse_address

_ROUNDS = 9
_KNOCKS_PER_ROUND = 2000
_BARE = "no proxy"


def measure_latency(
    control_plane: ControlPlane, workload: Workload, nodes: Mapping[str, FreshNode]
) -> dict[str, Samples]:
    """By program, a sample of each measure for each round."""
    with closing(FreshNode(control_plane)) as bare:
        knockers = {name: node.knocker for name, node in {**nodes, _BARE: bare}.items()}
        wait_for_quiet_machine()
        rounds = [_take_turns(workload, knockers, random.Random(n)) for n in range(_ROUNDS)]
    return {program: _percentiles(rounds, program) for program in nodes}


def _knocks_per_round() -> int:
    return round(_KNOCKS_PER_ROUND / scaled(1))


def _percentiles(rounds: list[Samples], program: str) -> Samples:
    samples: Samples = defaultdict(list)
    for microseconds in rounds:
        percentiles = statistics.quantiles(microseconds[program], n=100)
        floor = statistics.median(microseconds[_BARE])
        samples["first_packet_p50_us"].append(percentiles[49])
        samples["first_packet_p99_us"].append(percentiles[98])
        samples["first_packet_over_bare"].append(percentiles[49] / floor)
        samples["first_packets_lost"].append(_knocks_per_round() - len(microseconds[program]))
    return samples


def _take_turns(workload: Workload, knockers: dict[str, Knocker], chance: random.Random) -> Samples:
    microseconds: Samples = defaultdict(list)
    for frontend, document in chance.choices(workload.changeable, k=_knocks_per_round()):
        endpoint = Frontend(parse_address(document["endpoints"][0]["addresses"][0]), TARGET_PORT)
        for name, knocker in chance.sample(list(knockers.items()), len(knockers)):
            if knocker.knock(endpoint if name == _BARE else frontend):
                microseconds[name].append(knocker.last_nanoseconds / 1000)
    return microseconds
