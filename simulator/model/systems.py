"""Which proxy mode each node of a mixed cluster runs."""

from proxy.settings import WINDOWS_MODE, Settings
from simulator.model.cluster import Cluster


def mode_on(cluster: Cluster, settings: Settings, name: str) -> str:
    return WINDOWS_MODE if runs_windows(cluster, settings.mode, name) else settings.mode


def runs_windows(cluster: Cluster, mode: str, name: str) -> bool:
    node = cluster.nodes.get(name)
    return mode == WINDOWS_MODE or (node is not None and node.metadata.labels.os == "windows")


def windows_nodes(cluster: Cluster, settings: Settings) -> list[str]:
    return [name for name in cluster.nodes if mode_on(cluster, settings, name) == WINDOWS_MODE]
