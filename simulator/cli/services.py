"""`services`: the Services that a dump's rules hold, and where they lead."""

import argparse
import json
from collections import defaultdict

from proxy.net import Address, format_host_port
from simulator.cli.dumps import load_sketch
from simulator.cli.options import add_dump_option
from simulator.dumps.services import ListedFrontend, frontends_in
from simulator.inputs.wording import printable, some_of
from simulator.model.cluster import InputError
from simulator.model.outcome import Action, Probe, Sender
from simulator.running.simulation import Simulation

_MOST_ENDPOINTS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_option(parser)
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text")


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.dumps) != 1:
        raise InputError("services needs one node's --dump")
    simulation = load_sketch(arguments).simulation
    node = next(iter(simulation.cluster.nodes))
    ports: dict[str, list[ListedFrontend]] = defaultdict(list)
    for each in frontends_in(simulation.host(node).kernel):
        ports[f"{each.service}:{each.port_name}".rstrip(":") or str(each)].append(each)
    rows = [
        (name if own[0].service else None, list(map(str, own)), _endpoints(simulation, node, own))
        for name, own in sorted(ports.items())
    ]
    if arguments.output == "json":
        fields = "service", "frontends", "endpoints"
        print(json.dumps([dict(zip(fields, row, strict=True)) for row in rows], indent=2))
        return 0
    for name, frontends, endpoints in rows:
        leads_to = some_of(endpoints, _MOST_ENDPOINTS) or "no endpoint"
        print(
            printable(f"{name or '(unnamed)'}  {' '.join(dict.fromkeys(frontends))} → {leads_to}")
        )
    if not rows:
        print("The dump's rules name no Service.")
    return 0


def _endpoints(simulation: Simulation, node: str, frontends: list[ListedFrontend]) -> list[str]:
    """Those that the node's own connections are translated to."""
    held = [each.address for each in simulation.network.wiring[node].addresses]
    endpoints: set[tuple[Address, int]] = set()
    for frontend in frontends:
        own = (each for each in held if len(each) == frontend.family.address_size)
        address = frontend.address or next(own, None)
        if address and simulation.host(node).source_for(address):
            probe = Probe(Sender(node=node), address, frontend.port, frontend.protocol)
            for way in simulation.every_way(probe):
                translations = [hop.header for hop in way.hops if hop.action is Action.DNAT]
                endpoints.update(header[2:] for header in translations[:1])
    return [format_host_port(*each) for each in sorted(endpoints)]
