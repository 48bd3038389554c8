"""`kube-proxy-sim check`: why a Service won't work, as a gate for pull requests."""

import argparse
from pathlib import Path

from proxy.config.rule_flags import settings_from_arguments
from simulator.check.finding import Severity
from simulator.check.judging import judge
from simulator.check.outputs import FORMATS
from simulator.check.suppression import (
    ANNOTATION,
    CONFIG_NAMES,
    THRESHOLDS,
    Suppression,
    find_config,
)
from simulator.cli.files import write_whole
from simulator.cli.options import add_shared_options, survey
from simulator.cli.what_if import add_what_if_options, each_supposed
from simulator.model.cluster import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"To suppress findings about an object, list their codes in its annotation {ANNOTATION}."
    )
    parser.add_argument("paths", nargs="*", metavar="FILE|DIR", help="the same as -f")
    parser.add_argument("-o", "--output", choices=FORMATS, default="text")
    parser.add_argument(
        "--save",
        action="append",
        type=_format_and_file,
        default=[],
        metavar="FORMAT=FILE",
        help="also write the report to a file; may be repeated",
    )
    parser.add_argument(
        "--fail-on",
        choices=THRESHOLDS,
        help="the least severity that gives exit status 1 (default: error)",
    )
    parser.add_argument(
        "--check-config",
        type=Path,
        metavar="FILE",
        help=f"what to suppress and exclude (default: {CONFIG_NAMES[0]})",
    )
    add_what_if_options(parser)
    add_shared_options(parser)


def run(arguments: argparse.Namespace) -> int:
    arguments.files = [*arguments.files, *arguments.paths]
    suppression = Suppression(arguments.check_config or find_config(arguments.files))
    found = survey(arguments)
    found = found._replace(clusters=each_supposed(arguments, found.clusters))
    report = judge(found, settings_from_arguments(arguments), suppression)
    threshold = arguments.fail_on or suppression.config.fail_on
    report.fail_on = None if threshold == "never" else Severity(threshold)
    for name, path in arguments.save:
        write_whole(path, f"{FORMATS[name](report)}\n")
    print(FORMATS[arguments.output](report))
    is_unread = any(finding.code == "not-read" for finding in report.findings)
    if is_unread and "Service" not in report.judged and not report.exit_status:
        raise InputError("no Service could be read, so nothing was checked")
    return report.exit_status


def _format_and_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if name not in FORMATS or not path:
        raise argparse.ArgumentTypeError(f"use FORMAT=FILE, with one of {', '.join(FORMATS)}")
    return name, Path(path)
