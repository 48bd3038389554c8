"""The default for `--cluster-cidr`, which manifests don't state and most clusters set."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from proxy.config import document
from proxy.settings import DetectLocal, Settings
from simulator.model.cluster import Cluster


def with_default_cidr(settings: Settings, cluster: Cluster, flags: Mapping[str, Any]) -> Settings:
    """Use the pods' ranges, unless a flag (by its bare name) or the config says there is none."""
    is_used = settings.detect_local is DetectLocal.CLUSTER_CIDR
    if settings.cluster_cidrs or not is_used or "cluster-cidr" in flags:
        return settings
    if path := flags.get("config"):
        config = document.documents(path, document.read_bytes(path))
        if any(isinstance(each, dict) and "clusterCIDR" in each for each, _ in config.values()):
            return settings
    return replace(settings, cluster_cidrs=cluster.pod_cidrs)
