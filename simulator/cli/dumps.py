"""`--dump`: real nodes' state in place of the rules that the simulator would write."""

import argparse
import gc
import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from proxy.config.flags import flag_values
from proxy.config.rule_flags import load_settings
from proxy.settings import DetectLocal, Settings
from simulator.cli.options import read_cluster, with_cluster_cidr
from simulator.dumps import clues
from simulator.dumps.dump import Dump
from simulator.dumps.reader import read_dump
from simulator.dumps.simulation import place
from simulator.dumps.sketch import Sketch
from simulator.inputs import Sourced
from simulator.inputs.build import collector_paused
from simulator.model.cluster import Cluster


def load_sketch(arguments: argparse.Namespace) -> Sketch:
    return Sketch(*_read(arguments))


def load_dumped(
    arguments: argparse.Namespace, documents: Sequence[Sourced] | None = None
) -> tuple[Cluster, Settings, dict[str, Dump]]:
    dumps, settings = _read(arguments)
    cluster = read_cluster(arguments, settings, None, documents)
    if not clues.shows_masquerading(dumps[0]):
        settings = with_cluster_cidr(arguments, settings, cluster)
    return cluster, settings, place(dumps, cluster, settings)


def _read(arguments: argparse.Namespace) -> tuple[list[Dump], Settings]:
    with collector_paused():
        dumps = [read_dump(*_files_and_node(words)) for words in arguments.dumps]
        # They last as long as the program, and searching them for cycles would take seconds.
        gc.freeze()
    settings = _settings(flag_values(getattr(arguments, "rule_flags", ())), dumps[0])
    for dump in dumps:
        dump.gaps += clues.gaps(dump, settings.mode)
        dump.assumptions += clues.missing_sets(dump)
    dumps[0].given_addresses = arguments.node_addresses
    return dumps, settings


def _settings(flags: Mapping[str, Any], dump: Dump) -> Settings:
    """Where no flag or config says otherwise, the mode and cluster CIDR are those of the rules."""
    modes = clues.proxy_modes(dump)
    settings = load_settings(flags, *modes[:1])
    if not modes or "config" in flags:
        return settings
    inferred = [] if "proxy-mode" in flags else [f"--proxy-mode={settings.mode}"]
    lacks_cidr = settings.detect_local is DetectLocal.CLUSTER_CIDR and "cluster-cidr" not in flags
    if lacks_cidr and clues.shows_masquerading(dump):
        settings = replace(settings, cluster_cidrs=clues.cluster_cidrs(dump))
        listed = ",".join(map(str, settings.cluster_cidrs))
        inferred.append(f"--cluster-cidr={listed}" if listed else "no --cluster-cidr")
    if inferred:
        dump.assumptions.insert(0, f"By its rules, the proxy runs with {' and '.join(inferred)}.")
    return settings


def _files_and_node(words: list[str]) -> tuple[list[str], str]:
    node, is_named, file = words[0].partition("=")
    if not is_named or os.path.exists(words[0]):  # noqa: PTH110 - Path.exists raises for long names
        return words, ""
    return [file, *words[1:]], node
