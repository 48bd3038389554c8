"""`map`: which Service ports each workload reaches."""

import argparse

from simulator.cli.options import add_shared_options, load
from simulator.cli.what_if import add_what_if_options, supposed
from simulator.model.cluster import InputError
from simulator.policy.plugin import Plugin
from simulator.reach.chart import draw_chart
from simulator.reach.surveyor import Surveyor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("-o", "--output", choices=["text", "json", "html"], default="text")
    for flag, dest, what in (("--from", "sources", "workloads"), ("--to", "targets", "Services")):
        group.add_argument(
            flag,
            dest=dest,
            action="append",
            default=[],
            metavar="NAMESPACE[/NAME]",
            help=f"show only these {what}; may be repeated",
        )
    add_what_if_options(parser)
    add_shared_options(parser)


def run(arguments: argparse.Namespace) -> int:
    cluster, settings = load(arguments)
    if not cluster.services:
        raise InputError("the input holds no Service, so there is nothing to map")
    cluster = supposed(arguments, cluster)
    surveyor = Surveyor(cluster, settings, Plugin(cluster))
    chart = draw_chart(surveyor, arguments.sources, arguments.targets)
    if arguments.output == "json":
        from simulator.reach.data import as_json

        print(as_json(chart))
    elif arguments.output == "html":
        from simulator.reach.page import as_html

        print(as_html(chart, cluster.assumptions))
    else:
        from simulator.reach.text import as_text

        print(as_text(chart))
    return 0
