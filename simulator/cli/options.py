"""The options that every command shares: where the objects come from, and the proxy's settings."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from proxy.config.rule_flags import add_rule_flags, settings_from_arguments
from proxy.net import Address, parse_address
from proxy.settings import UNTRIED_ON_WINDOWS, Settings
from simulator.cli.progress import while_busy, with_progress
from simulator.inputs import Sourced, build_cluster
from simulator.inputs.repository import Contents, Reading, read_contents
from simulator.inputs.survey import Survey, survey_of
from simulator.inputs.wording import printable, some_of
from simulator.model.cluster import Cluster, InputError
from simulator.model.systems import windows_nodes
from simulator.running.cluster_cidr import with_default_cidr


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    add_rule_flags(parser)


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the cluster")
    group.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE|DIR|-",
        help="manifests, exports, overlays or charts, as YAML or JSON; may be repeated",
    )
    group.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave out the files and folders that match; may be repeated",
    )
    group.add_argument(
        "--no-render", action="store_true", help="don't run kustomize, kubectl or helm"
    )
    group.add_argument(
        "--kubeconfig",
        default="",
        metavar="FILE",
        help="read a live cluster; -f is applied on top of it",
    )
    group.add_argument(
        "--context", default="", metavar="NAME", help="read that context's live cluster"
    )
    group.add_argument(
        "--nodes", type=int, metavar="N", help="how many nodes to make up, if the input has none"
    )
    group.add_argument(
        "-n",
        "--namespace",
        default="default",
        metavar="NAME",
        help="for objects and names that give none, as in kubectl",
    )
    group.add_argument("-q", "--quiet", action="store_true", help="don't list what was assumed")


def add_exhaustive_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exhaustive", action="store_true", help="walk every node, and not one of each kind"
    )


def add_dump_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dump",
        dest="dumps",
        action="append",
        nargs="+",
        default=[],
        metavar="[NODE=]FILE",
        help="one node's real rules, from collect, nft list ruleset, iptables-save, ipvsadm-save "
        "-n, ipset save, ip address and ip route; repeat it for other nodes",
    )
    parser.add_argument(
        "--node-address",
        dest="node_addresses",
        action="append",
        type=_address,
        default=[],
        metavar="IP",
        help="an address of the first dump's node, if the dump lacks `ip address`; may be repeated",
    )


def _address(text: str) -> Address:
    try:
        return parse_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def has_input(arguments: argparse.Namespace) -> bool:
    return bool(arguments.files or arguments.kubeconfig or arguments.context)


def load(
    arguments: argparse.Namespace, documents: Sequence[Sourced] | None = None
) -> tuple[Cluster, Settings]:
    """What the shared options describe. What had to be assumed is said on standard error."""
    settings = settings_from_arguments(arguments)
    cluster = read_cluster(arguments, settings, None, documents)
    note_windows(arguments, cluster, settings)
    return cluster, with_cluster_cidr(arguments, settings, cluster)


def read_cluster(
    arguments: argparse.Namespace,
    settings: Settings,
    previous: Cluster | None = None,
    documents: Sequence[Sourced] | None = None,
) -> Cluster:
    """`documents` stand in for the files, if the caller has read those already."""
    if not has_input(arguments):
        raise InputError("name the cluster's objects with -f, or a live cluster with --kubeconfig")
    if documents is None:
        documents = read_documents(arguments, arguments.files)
    documents = [*_live_documents(arguments), *documents]
    pod_cidrs, namespace = settings.cluster_cidrs, arguments.namespace
    with _while_building(documents):
        cluster = build_cluster(
            documents, arguments.nodes, previous, pod_cidrs, namespace=namespace
        )
    say(arguments, cluster.assumptions)
    return cluster


def survey(arguments: argparse.Namespace) -> Survey:
    """Each cluster that the input holds. What is wrong with an object stops no other."""
    if not has_input(arguments):
        raise InputError("name the cluster's objects with -f, or a live cluster with --kubeconfig")
    build = partial(
        build_cluster,
        nodes=arguments.nodes,
        pod_cidrs=settings_from_arguments(arguments).cluster_cidrs,
        namespace=arguments.namespace,
        keep_going=True,
    )
    contents = read_contents(arguments.files, _reading(arguments, keep_going=True))
    live = _live_documents(arguments)
    with _while_building([*live, *contents.documents]):
        return survey_of(contents, live, build)


def _while_building(documents: Sequence[Sourced]) -> AbstractContextManager[object]:
    lists = (each.get("items") for each in documents)
    objects = sum(len(items) if isinstance(items, list) else 1 for items in lists)
    return while_busy("Building the cluster", objects)


def read_documents(arguments: argparse.Namespace, files: Sequence[str | Path]) -> list[Sourced]:
    return read_files(arguments, files).documents


def read_files(arguments: argparse.Namespace, files: Sequence[str | Path]) -> Contents:
    """All that `files` hold, as one cluster. What could not be read is said on standard error."""
    contents = read_contents(files, _reading(arguments))
    for failure in contents.failures:
        print(f"warning: {printable(failure)}", file=sys.stderr)
    say(arguments, contents.assumptions)
    return contents


def _reading(arguments: argparse.Namespace, keep_going: bool = False) -> Reading:
    exclude = tuple(arguments.exclude)
    render = not arguments.no_render
    return Reading(render, exclude, arguments.namespace, keep_going, progress=with_progress)


def with_cluster_cidr(
    arguments: argparse.Namespace, settings: Settings, cluster: Cluster
) -> Settings:
    """Default the cluster CIDR to the pods' ranges, unless the user has said that there is none."""
    result = with_default_cidr(settings, cluster, dict(getattr(arguments, "rule_flags", ())))
    if result != settings:
        flag = f"--cluster-cidr={','.join(map(str, result.cluster_cidrs))}"
        say(arguments, [f"The proxy runs with {flag} (an empty value means none)."])
    return result


def note_windows(arguments: argparse.Namespace, cluster: Cluster, settings: Settings) -> None:
    if nodes := windows_nodes(cluster, settings):
        network = f"Gave an L2Bridge network to the Windows nodes: {some_of(nodes)}"
        say(arguments, [f"{network}. Their {UNTRIED_ON_WINDOWS}."])


def _live_documents(arguments: argparse.Namespace) -> list[Sourced]:
    if not arguments.kubeconfig and not arguments.context:
        return []
    from simulator.inputs.live import read_live

    return read_live(arguments.kubeconfig, arguments.context)


def say(arguments: argparse.Namespace, assumptions: Iterable[str]) -> None:
    """List assumptions on standard error, each only once."""
    said: set[str] = vars(arguments).setdefault("said", set())
    for assumption in assumptions:
        if not arguments.quiet and assumption not in said:
            said.add(assumption)
            print(f"assumed: {printable(assumption)}", file=sys.stderr)
