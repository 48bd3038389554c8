"""Reads `deploy/NAME` and its kin, with kubectl's names for the kinds."""

from proxy.cluster.objects import Key
from simulator.model.cluster import Cluster, Identity, InputError, Pod, key_of
from simulator.resolve.names import find

_SHORT_NAMES = {
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "ds": "DaemonSet",
    "rs": "ReplicaSet",
    "rc": "ReplicationController",
    "job": "Job",
    "cj": "CronJob",
    "ro": "Rollout",
    "dc": "DeploymentConfig",
}


def pods_of_workload(cluster: Cluster, text: str) -> list[Pod]:
    """Ready ones first. There are none only if `text` doesn't start with a workload's kind."""
    word, slash, name = text.partition("/")
    if not slash:
        return []
    word = word.lower().partition(".")[0]
    kind = _SHORT_NAMES.get(word, word).lower()
    owners = {pod.owner for pod in cluster.pods.values() if pod.owner}
    known = sorted({*cluster.workloads, *owners})
    kinds = (*(each for each, _ in known), *_SHORT_NAMES.values())
    title = next((each for each in kinds if kind in _spellings(each)), None)
    if not title:
        return []
    identities: dict[Key, Identity] = {each[1]: each for each in known if each[0] == title}
    identity = find(title, key_of(name, cluster.namespace), identities)
    if pods := [pod for pod in cluster.pods.values() if _belongs(cluster, pod, identity)]:
        return sorted(pods, key=lambda pod: pod.terminating or not pod.ready)
    raise InputError(f"{title} {identity[1]} has no running pod{_why_idle(cluster, identity)}")


def _spellings(kind: str) -> tuple[str, str]:
    bare = kind.lower().partition(".")[0]
    return bare, f"{bare}s"


def _belongs(cluster: Cluster, pod: Pod, identity: Identity) -> bool:
    """A pod names only its topmost owner, so labels tell a Deployment's ReplicaSets apart."""
    workload = cluster.workloads.get(identity)
    if workload and workload.owner and pod.owner == workload.owner:
        return workload.template.labels.items() <= pod.labels.items()
    return pod.owner == identity


def _why_idle(cluster: Cluster, identity: Identity) -> str:
    phases = {pod.phase for pod in cluster.idle_pods.values() if _belongs(cluster, pod, identity)}
    if phases:
        return f": its pods are {' or '.join(sorted(phases))}"
    workload = cluster.workloads.get(identity)
    return ": it is scaled to zero or suspended" if workload and workload.replicas == 0 else ""
