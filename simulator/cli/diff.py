"""`kube-proxy-sim diff`: the options describe what there is, and after `--then`, what changes."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.config.rule_flags import settings_from_arguments
from simulator.cli.options import (
    add_exhaustive_option,
    add_shared_options,
    load,
    note_windows,
    read_cluster,
    read_files,
    say,
    with_cluster_cidr,
)
from simulator.cli.progress import with_progress
from simulator.cli.what_if import add_what_if_options, supposed
from simulator.diff import output
from simulator.diff.difference import difference
from simulator.diff.extras import as_upstream
from simulator.inputs import read_file
from simulator.inputs.repository import Contents
from simulator.model.cluster import InputError

_FORMATS = {"text": output.as_text, "json": output.as_json, "markdown": output.as_markdown}
_READING_OPTIONS = ("files", "namespace", "exclude", "no_render")
_ABOUT_UPSTREAM = (
    "kube-proxy differs only in lacking the annotations and counters. For the rest, run "
    "`doctor --takeover` on a node where it runs."
)
_INPUT_OPTIONS = (*_READING_OPTIONS, "kubeconfig", "context", "nodes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Examples: -f old/ --then -f new/; "
        "-f app/ --proxy-mode ipvs --then --proxy-mode nftables; "
        "-f app/ --without zone/zone-a; "
        "-f app/ --then --upstream; "
        "-f app/ --config a.yaml --then --config b.yaml"
    )
    _add_options(parser)
    parser.add_argument(
        "--then",
        nargs=argparse.REMAINDER,
        help="the options that follow describe the second side; the others carry over to it",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.then and arguments.without:
        arguments.then = [f"--without={name}" for name in arguments.without]
        arguments.without = []
    if not arguments.then and arguments.upstream:
        arguments.then, arguments.upstream = ["--upstream"], False
    if not arguments.then:
        raise InputError("say what changes after --then, as in: diff -f old/ --then -f new/")
    later = _later(arguments)
    old_files = new_files = read_files(arguments, arguments.files)
    old_cluster, old_settings = load(arguments, old_files.documents)
    with _mode_written_into_config(later) as rewritten:
        settings = settings_from_arguments(rewritten)
    cluster = old_cluster
    if any(vars(later).get(name) != vars(arguments).get(name) for name in _INPUT_OPTIONS):
        new_files = _files(later, arguments, old_files)
        cluster = read_cluster(later, settings, old_cluster, new_files.documents)
    if not old_cluster.services and not cluster.services:
        raise InputError("neither side holds a Service, so nothing can be compared")
    before, rest = (supposed(arguments, old_cluster), old_settings), supposed(later, cluster)
    note_windows(later, cluster, settings)
    if later.upstream:
        say(later, [_ABOUT_UPSTREAM])
    later.quiet = True
    after = rest, with_cluster_cidr(later, settings, cluster)
    found = difference(
        as_upstream(*before) if arguments.upstream else before,
        as_upstream(*after) if later.upstream else after,
        with_progress,
        later.exhaustive,
    ).lacking(old_files.failures, new_files.failures)
    print(_FORMATS[later.output](found))
    failing = {"change": found.changes or found.shifts, "regression": found.regressions}
    return int(bool(failing.get(later.fail_on)))


def _add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", choices=_FORMATS, default="text")
    parser.add_argument(
        "--fail-on",
        choices=("change", "regression", "never"),
        default="change",
        help="what gives exit status 1; a regression is something that worked and stops working",
    )
    parser.add_argument(
        "--upstream",
        action="store_true",
        help="do without the annotations and counters, which kube-proxy itself lacks",
    )
    add_exhaustive_option(parser)
    add_what_if_options(parser)
    add_shared_options(parser)


def _later(arguments: argparse.Namespace) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="kube-proxy-sim diff ... --then", allow_abbrev=False)
    _add_options(parser)
    # The two sides share it, so that what both assume is said once.
    arguments.said = set()
    carried = argparse.Namespace(**(vars(arguments) | {"files": [], "rule_flags": []}))
    later = parser.parse_args(arguments.then, carried)
    later.files = later.files or arguments.files
    given = dict(later.rule_flags)
    if "config" not in given:
        earlier = getattr(arguments, "rule_flags", ())
        later.rule_flags = [flag for flag in earlier if flag[0] not in given] + later.rule_flags
    arguments.quiet = later.quiet
    return later


def _files(
    later: argparse.Namespace, earlier: argparse.Namespace, already_read: Contents
) -> Contents:
    if later.files == earlier.files and "-" in later.files:
        return already_read
    if all(vars(later)[name] == vars(earlier)[name] for name in _READING_OPTIONS):
        return already_read
    if "-" in later.files and "-" in earlier.files:
        raise InputError("standard input can be read for only one side")
    return read_files(later, later.files)


@contextmanager
def _mode_written_into_config(later: argparse.Namespace) -> Iterator[argparse.Namespace]:
    """A config file would override a new --proxy-mode, so do as its owner would: edit `mode`.

    Only then does the new mode read its own section of the file.
    """
    flags = dict(later.rule_flags)
    is_new_mode = any(word.replace("_", "-").startswith("--proxy-mode") for word in later.then)
    documents = read_file(flags["config"]) if is_new_mode and flags.get("config") else []
    if not documents or not isinstance(documents[0].value, dict):
        yield later
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, Path(flags["config"]).name)
        edited = documents[0].value | {"mode": flags.pop("proxy-mode")}
        path.write_text(json.dumps(edited), encoding="utf-8")
        yield argparse.Namespace(rule_flags=list((flags | {"config": str(path)}).items()))
