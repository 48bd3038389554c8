"""`kube-proxy-sim verify`: check clusters against the oracle, and scenarios against themselves."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from proxy.config.rule_flags import settings_from_arguments
from simulator.check.suppression import Suppression, find_config
from simulator.cli.options import (
    add_dump_option,
    add_exhaustive_option,
    add_shared_options,
    has_input,
    load,
    read_documents,
    say,
)
from simulator.cli.progress import with_progress
from simulator.inputs import Sourced
from simulator.inputs.parsing import is_scenario
from simulator.model.cluster import InputError
from simulator.resolve.names import find
from simulator.scenarios.loader import builtin_scenarios, scenario_from
from simulator.verify import output
from simulator.verify.report import Suite
from simulator.verify.scenarios import scenario_suite
from simulator.verify.verifier import Verifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "-f also takes scenario files. With no input, the built-in scenarios run."
    parser.add_argument("-o", "--output", choices=("text", "json", "junit"), default="text")
    parser.add_argument(
        "--node",
        dest="only_nodes",
        action="append",
        default=[],
        metavar="NAME",
        help="check only this node; may be repeated",
    )
    add_exhaustive_option(parser)
    parser.add_argument(
        "--fail-on-warnings", action="store_true", help="exit with status 1 on warnings too"
    )
    add_dump_option(parser)
    add_shared_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.dumps and not has_input(arguments):
        raise InputError("verify holds a dump against the Services, so give those with -f")
    suppression = Suppression(find_config(arguments.files) if has_input(arguments) else None)
    arguments.exclude = [*arguments.exclude, *suppression.exclude]
    documents = read_documents(
        arguments, arguments.files if has_input(arguments) else builtin_scenarios()
    )
    scenarios = [document for document in documents if is_scenario(document.value)]
    manifests = [document for document in documents if not is_scenario(document.value)]
    has_cluster = bool(manifests or not scenarios or arguments.kubeconfig or arguments.context)
    suites = list(_scenario_suites(arguments, scenarios))
    if has_cluster or arguments.dumps:
        suites.append(_cluster_suite(arguments, manifests, suppression))
    if not suites:
        raise InputError("no scenario runs in that proxy mode")
    if arguments.output == "junit":
        print(output.as_junit(suites, warnings_fail=arguments.fail_on_warnings))
    else:
        print(output.as_json(suites) if arguments.output == "json" else output.as_text(suites))
    has_warned = arguments.fail_on_warnings and any(suite.warnings for suite in suites)
    return int(has_warned or any(suite.failures for suite in suites))


def _cluster_suite(
    arguments: argparse.Namespace, manifests: Sequence[Sourced], suppression: Suppression
) -> Suite:
    verifier = _verifier(arguments, manifests)
    cluster = verifier.simulation.cluster
    if not cluster.services:
        raise InputError("the input holds no Service and no scenario, so nothing can be verified")
    for name in arguments.only_nodes:
        find("node", name, cluster.nodes)
    say(arguments, cluster.assumptions)
    suite = verifier.suite("cluster", with_progress)
    suite.findings = [finding for finding in suite.findings if not suppression.covers(finding)]
    return suite


def _verifier(arguments: argparse.Namespace, manifests: Sequence[Sourced]) -> Verifier:
    if not arguments.dumps:
        cluster, settings = load(arguments, manifests)
        return Verifier(cluster, settings, arguments.only_nodes, {}, arguments.exhaustive)
    from simulator.cli.dumps import load_dumped

    cluster, settings, dumps = load_dumped(arguments, manifests)
    return Verifier(cluster, settings, arguments.only_nodes, dumps, arguments.exhaustive)


def _scenario_suites(arguments: argparse.Namespace, sources: Sequence[Sourced]) -> Iterator[Suite]:
    if not sources:
        return
    given = {name for name, _ in getattr(arguments, "rule_flags", ())}
    mode = settings_from_arguments(arguments).mode
    if unused := sorted(given - {"proxy-mode"}):
        flags = ", ".join(f"--{name}" for name in unused)
        print(f"note: scenarios have their own settings, not those of {flags}", file=sys.stderr)
    for scenario in [scenario_from(source) for source in sources]:
        for each in scenario.modes:
            if each == mode or "proxy-mode" not in given:
                yield scenario_suite(scenario, each)
