"""`--dump`: real nodes' state in place of the rules that the simulator would write."""

import argparse
import os
from collections.abc import Sequence

from msgspec.structs import replace

from proxy.config.rule_flags import settings_from_arguments
from proxy.settings import DetectLocal, Settings
from simulator.cli.options import has_input, read_cluster, with_cluster_cidr
from simulator.cluster import Cluster, InputError
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.dumps.lone_node import LoneNode
from simulator.dumps.reader import read_dump
from simulator.dumps.simulation import DumpedSimulation, place
from simulator.inputs import Sourced


def load_simulation(arguments: argparse.Namespace) -> DumpedSimulation:
    if has_input(arguments):
        return DumpedSimulation(*load_dumped(arguments))
    if len(arguments.dumps) > 1:
        raise InputError(
            "several nodes' dumps need the Nodes too, with -f; one node's files follow one --dump"
        )
    dumps, settings = _read(arguments)
    return LoneNode(dumps[0], settings)


def load_dumped(
    arguments: argparse.Namespace, documents: Sequence[Sourced] | None = None
) -> tuple[Cluster, Settings, dict[str, Dump]]:
    dumps, settings = _read(arguments)
    cluster = read_cluster(arguments, settings_from_arguments(arguments), None, documents)
    settings = with_cluster_cidr(arguments, settings, cluster)
    return cluster, settings, place(dumps, cluster, settings)


def _read(arguments: argparse.Namespace) -> tuple[list[Dump], Settings]:
    settings = settings_from_arguments(arguments)
    dumps = [read_dump(*_files_and_node(words)) for words in arguments.dumps]
    given = {name for name, _ in getattr(arguments, "rule_flags", ())}
    modes, cidrs = clues.proxy_modes(dumps[0]), clues.cluster_cidrs(dumps[0])
    flags = []
    if modes and given.isdisjoint(("proxy-mode", "config")):
        settings = replace(settings, mode=modes[0])
        flags.append(f"--proxy-mode={modes[0]}")
    is_by_range = settings.detect_local is DetectLocal.CLUSTER_CIDR
    if cidrs and is_by_range and given.isdisjoint(("cluster-cidr", "config")):
        settings = replace(settings, cluster_cidrs=cidrs)
        flags.append(f"--cluster-cidr={','.join(map(str, cidrs))}")
    if flags:
        dumps[0].assumptions.insert(0, f"By its rules, the proxy runs with {' '.join(flags)}.")
    if len(modes) != 1:
        found = f"rules of {' and '.join(modes)} mode at once" if modes else "no proxy's rules"
        dumps[0].assumptions.append(f"The dump is whole, though it has {found}.")
    return dumps, settings


def _files_and_node(words: list[str]) -> tuple[list[str], str]:
    node, is_named, file = words[0].partition("=")
    if not is_named or os.path.exists(words[0]):  # noqa: PTH110 - Path.exists raises for long names
        return words, ""
    return [file, *words[1:]], node
