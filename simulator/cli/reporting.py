"""The options and output of the commands that report findings."""

import argparse
from pathlib import Path

from simulator.check.finding import Severity
from simulator.check.outputs import FORMATS
from simulator.check.report import Report
from simulator.check.suppression import CONFIG_NAMES, THRESHOLDS, Suppression
from simulator.cli.files import write_whole


def add_report_options(parser: argparse.ArgumentParser) -> None:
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


def publish(report: Report, arguments: argparse.Namespace, suppression: Suppression) -> None:
    """Set the report's threshold, save it and print it."""
    threshold = arguments.fail_on or suppression.config.fail_on
    report.fail_on = None if threshold == "never" else Severity(threshold)
    for name, path in arguments.save:
        write_whole(path, f"{FORMATS[name](report)}\n")
    print(FORMATS[arguments.output](report))


def _format_and_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if name not in FORMATS or not path:
        raise argparse.ArgumentTypeError(f"use FORMAT=FILE, with one of {', '.join(FORMATS)}")
    return name, Path(path)
