"""`kube-proxy-sim check`: why a Service won't work, as a gate for pull requests."""

import argparse

from proxy.config.rule_flags import settings_from_arguments
from simulator.check.judging import judge
from simulator.check.suppression import ANNOTATION, Suppression, find_config
from simulator.cli.options import add_shared_options, survey
from simulator.cli.progress import while_busy
from simulator.cli.reporting import add_report_options, publish
from simulator.cli.what_if import add_what_if_options, each_supposed
from simulator.inputs.reader import collector_paused
from simulator.model.cluster import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"To suppress findings about an object, list their codes in its annotation {ANNOTATION}."
    )
    parser.add_argument("paths", nargs="*", metavar="FILE|DIR", help="the same as -f")
    add_report_options(parser)
    add_what_if_options(parser)
    add_shared_options(parser)


@collector_paused()
def run(arguments: argparse.Namespace) -> int:
    arguments.files = [*arguments.files, *arguments.paths]
    suppression = Suppression(arguments.check_config or find_config(arguments.files))
    arguments.exclude = [*arguments.exclude, *suppression.exclude]
    found = survey(arguments)
    found = found._replace(clusters=each_supposed(arguments, found.clusters))
    with while_busy("Checking", sum(len(each.sources) for each in found.clusters)):
        report = judge(found, settings_from_arguments(arguments), suppression)
    publish(report, arguments, suppression)
    is_unread = any(finding.code == "not-read" for finding in report.findings)
    if is_unread and "Service" not in report.judged and not report.exit_status:
        raise InputError("no Service could be read, so nothing was checked")
    return report.exit_status
