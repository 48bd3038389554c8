"""Which proxy mode each node of a mixed cluster runs."""

from proxy.settings import WINDOWS_MODE, Settings
from simulator.model.cluster import Cluster


def mode_on(cluster: Cluster, settings: Settings, name: str) -> str:
    node = cluster.nodes.get(name)
    return WINDOWS_MODE if node and node.metadata.labels.os == "windows" else settings.mode


def windows_nodes(cluster: Cluster, settings: Settings) -> list[str]:
    return [name for name in cluster.nodes if mode_on(cluster, settings, name) == WINDOWS_MODE]
