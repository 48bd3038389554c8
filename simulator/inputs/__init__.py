"""From manifests, dumps and live clusters to a complete Cluster."""

from collections.abc import Sequence
from pathlib import Path

from proxy.net import Cidr
from simulator.inputs.build import build_cluster
from simulator.inputs.parsing import parse
from simulator.inputs.reader import read_file
from simulator.inputs.repository import Reading, read_contents, read_sources
from simulator.model.cluster import Cluster
from simulator.model.sourced import Sourced

__all__ = [
    "EXAMPLE_CLUSTER",
    "Sourced",
    "build_cluster",
    "load_cluster",
    "parse",
    "read_file",
    "read_sources",
]

EXAMPLE_CLUSTER = Path(__file__).with_name("example.yaml")


def load_cluster(
    sources: Sequence[str | Path],
    nodes: int | None = None,
    previous: Cluster | None = None,
    pod_cidrs: Sequence[Cidr] = (),
    namespace: str = "default",
) -> Cluster:
    """The cluster that files, folders and "-" describe. See `build_cluster` for the rest."""
    contents = read_contents(sources, Reading(namespace=namespace))
    cluster = build_cluster(contents.documents, nodes, previous, pod_cidrs, namespace=namespace)
    cluster.assumptions[:0] = [*contents.failures, *contents.assumptions]
    return cluster
