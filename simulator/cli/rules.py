"""`rules`: what the proxy writes on one node."""

import argparse
import sys

from simulator.cli.options import add_shared_options, load
from simulator.resolve.names import find
from simulator.running.simulation import Simulation
from simulator.walk.engines import engines_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--node", required=True, metavar="NODE")
    parser.add_argument(
        "--tool",
        metavar="PROGRAM",
        help="where a mode needs several programs, the one to print for, such as ip6tables-restore",
    )
    add_shared_options(parser)


def run(arguments: argparse.Namespace) -> int:
    simulation = Simulation(*load(arguments))
    kernel = simulation.kernel(arguments.node)
    engines = engines_of(kernel)
    own_first = sorted(engines, key=lambda name: name != simulation.settings.mode)
    listings = {
        each.tool.split()[0]: each for name in own_first for each in engines[name].listings(kernel)
    }
    first, *others = listings
    listing = find("listing for the tool", arguments.tool or first, listings)
    sys.stdout.write(listing.text)
    if others and not arguments.tool:
        rest = ", ".join(f"--tool {name}" for name in others)
        print(f"This is for {listing.tool}. The rest: {rest}", file=sys.stderr)
    return 0
