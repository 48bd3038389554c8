"""`trace`: where one connection goes, and why."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from proxy.net import Family, Transport
from simulator.cli.options import add_dump_option, add_shared_options, has_input, load, say
from simulator.cli.what_if import add_what_if_options, supposed
from simulator.model.cluster import Cluster, InputError
from simulator.model.outcome import Probe
from simulator.resolve.dns import UnresolvedError
from simulator.resolve.names import DESTINATIONS, HOSTS
from simulator.resolve.resolver import Resolver
from simulator.resolve.zone import DEFAULT_DOMAIN
from simulator.running.simulation import Simulation
from simulator.views.findings import findings_of
from simulator.views.story import Story, tell

if TYPE_CHECKING:
    from simulator.dumps.sketch import Sketch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the connection")
    group.add_argument("--from", dest="source", metavar="SOURCE", help=HOSTS)
    group.add_argument("--to", dest="destination", metavar="DESTINATION", help=DESTINATIONS)
    group.add_argument(
        "--via",
        metavar="NODE",
        help="where a packet from outside enters, and whose nodeport/ is meant",
    )
    group.add_argument(
        "--protocol",
        type=str.lower,
        choices=[protocol.label for protocol in Transport],
        help="default: that of the Service's port, or else tcp",
    )
    for flag, family in (("-4", Family.IPV4), ("-6", Family.IPV6)):
        group.add_argument(
            flag,
            dest="family",
            action="store_const",
            const=family,
            help=f"use the destination's {family} address",
        )
    for flag, what in (("--uid", "user"), ("--gid", "group")):
        group.add_argument(
            flag, type=int, metavar="N", help=f"the {what} that sends, for a dump's rules that ask"
        )
    group.add_argument(
        "--cluster-domain",
        default=DEFAULT_DOMAIN,
        metavar="DOMAIN",
        help="that of the cluster's DNS names (default: %(default)s)",
    )
    group.add_argument(
        "--pcap",
        type=Path,
        metavar="FILE",
        help="in place of --from and --to, trace each connection that starts in a capture",
    )
    group = parser.add_argument_group("output")
    group.add_argument("-o", "--output", choices=["text", "json", "html"], default="text")
    group.add_argument("-v", "--verbose", action="store_true", help="show every rule that matched")
    group.add_argument(
        "--write-pcap",
        type=Path,
        metavar="FILE",
        help="save the packet at each hop, for Wireshark; a .pcapng file also names the hops",
    )
    add_what_if_options(parser)
    add_dump_option(parser)
    add_shared_options(parser)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    simulation, probes = _load(arguments)
    stories = [tell(simulation, probe) for probe in probes]
    say(arguments, simulation.cluster.assumptions)
    if arguments.write_pcap:
        from simulator.views.packets import write_capture

        write_capture(arguments.write_pcap, stories)
    _print(stories, simulation, arguments)
    return 0


def _check(arguments: argparse.Namespace) -> None:
    if arguments.pcap and (arguments.source or arguments.destination or arguments.protocol):
        raise InputError("--pcap takes the place of --from, --to and --protocol")
    if arguments.dumps and arguments.without:
        raise InputError("--without can't go with --dump, whose rules were made for every node")
    if not arguments.pcap and not (arguments.source and arguments.destination):
        raise InputError("trace needs both --from and --to, or else --pcap")


def _load(arguments: argparse.Namespace) -> tuple[Simulation, list[Probe]]:
    if not arguments.dumps:
        cluster, settings = load(arguments)
        simulation = Simulation(supposed(arguments, cluster), settings, network_policy=True)
        if arguments.without:
            return simulation, _probes_in_outage(simulation, cluster, arguments)
        return simulation, _named_probes(simulation, arguments)
    from simulator.cli.dumps import load_dumped, load_sketch
    from simulator.dumps.simulation import simulate_dumps

    if has_input(arguments):
        simulation = simulate_dumps(*load_dumped(arguments))
        return simulation, _named_probes(simulation, arguments)
    sketch = load_sketch(arguments)
    probes = _probes(sketch, arguments)
    for probe in probes:
        sketch.meet_endpoints(probe)
    return sketch.simulation, probes


def _probes_in_outage(
    simulation: Simulation, intact: Cluster, arguments: argparse.Namespace
) -> list[Probe]:
    try:
        return _named_probes(simulation, arguments)
    except InputError as error:
        # This raises if the names were wrong to begin with.
        _named_probes(Simulation(intact, simulation.settings), arguments)
        raise InputError(f"--without takes away what this connection needs: {error}") from None


def _named_probes(simulation: Simulation, arguments: argparse.Namespace) -> list[Probe]:
    cluster = simulation.cluster
    resolver = Resolver(cluster, simulation.network, domain=arguments.cluster_domain)
    if arguments.source and len(senders := resolver.senders(arguments.source)) > 1:
        cluster.assumptions.append(
            f"Of the {len(senders)} pods of {arguments.source}, {senders[0].pod} sends."
        )
    try:
        return _probes(resolver, arguments)
    except UnresolvedError as error:
        findings = findings_of(simulation, error.services)
        lines = [line for each in findings for line in (str(each), each.remedy) if line]
        raise InputError("\n".join([str(error), *lines])) from None


def _probes(resolver: "Resolver | Sketch", arguments: argparse.Namespace) -> list[Probe]:
    if not arguments.pcap:
        ends = arguments.source, arguments.destination
        probe = resolver.probe(*ends, arguments.via, arguments.protocol, arguments.family)
        return [
            replace(probe, sender=replace(probe.sender, user=arguments.uid, group=arguments.gid))
        ]
    from simulator.views.packets import read_capture

    return [resolver.probe_like(*each, arguments.via) for each in read_capture(arguments.pcap)]


def _print(stories: list[Story], simulation: Simulation, arguments: argparse.Namespace) -> None:
    if arguments.output == "json":
        from simulator.views.data import as_data

        for story in stories:
            print(json.dumps(as_data(story), indent=None if arguments.pcap else 2))
    elif arguments.output == "html":
        from simulator.views.page import as_html

        print(as_html(stories, simulation.cluster.assumptions))
    else:
        from simulator.views.text import show

        show(stories, arguments.verbose)
