"""The options that ask about a cluster other than the one given: without policy, or some nodes."""

import argparse

from msgspec.structs import replace

from simulator.cli.options import say
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError
from simulator.policy.reading import policy_objects, without_policies

_NONE_LOST = {"without": ()}


def add_what_if_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what if")
    group.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="node/NAME|zone/NAME",
        help="take those nodes and their pods away; may be repeated",
    )
    group.add_argument(
        "--no-network-policy",
        dest="network_policy",
        action="store_false",
        help="model a network plugin that enforces no NetworkPolicy",
    )


def supposed(arguments: argparse.Namespace, cluster: Cluster) -> Cluster:
    """The cluster as those options would have it."""
    result = cluster
    if not arguments.network_policy and (keys := [each.key for each in policy_objects(cluster)]):
        result = _assuming(without_policies(result), f"Applied no NetworkPolicy: {some_of(keys)}.")
    if arguments.without:
        result = _without_nodes(result, arguments.without)
    say(arguments, result.assumptions[len(cluster.assumptions) :])
    return result


def each_supposed(arguments: argparse.Namespace, clusters: list[Cluster]) -> list[Cluster]:
    """Of several clusters, only some may have the nodes that are named."""
    results, errors = [], []
    for cluster in clusters:
        try:
            results.append(supposed(arguments, cluster))
        except InputError as error:
            errors.append(error)
            results.append(supposed(argparse.Namespace(**vars(arguments) | _NONE_LOST), cluster))
            say(arguments, [f"Took no node away from {cluster.name or 'the loose files'}."])
    if errors and len(errors) == len(clusters):
        raise errors[-1]
    return results


def _assuming(cluster: Cluster, sentence: str) -> Cluster:
    return replace(cluster, assumptions=[*cluster.assumptions, sentence])


def _without_nodes(cluster: Cluster, names: list[str]) -> Cluster:
    from simulator.reach.outage import nodes_named, without

    lost = nodes_named(cluster, names)
    rest = without(cluster, lost)
    pods = [key for key in cluster.pods if key not in rest.pods]
    sentence = f"Took away {some_of(lost)}, and replaced none of the pods there"
    return _assuming(rest, f"{sentence}: {some_of(pods) or 'there were none'}.")
