"""Makes the pods that controllers would make, and places pods as the scheduler might."""

from collections.abc import Mapping

from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.limits import MAX_PODS
from simulator.inputs.ranges import stable_number
from simulator.inputs.selection import matches
from simulator.model.cluster import Pod


class Scheduler:
    def __init__(self, inventory: Inventory, earlier: Mapping[Key, Pod]) -> None:
        self._inventory = inventory
        self._earlier = earlier
        self._eligible: dict[str, list[str]] = {}
        self._nodes = sorted(inventory.nodes.values(), key=lambda node: node.key)
        # Nothing is known of the labels of a node that was not taken from a cluster or written.
        self._are_labels_known = inventory.has_given_nodes

    def eligible(self, spec: schema.PodSpec, subject: str, is_daemon: bool = False) -> list[str]:
        if spec.node_name:
            return [spec.node_name]
        names = self._fitting(spec.node_selector, spec.tolerations, is_daemon)
        if not names and not self._are_labels_known:
            statement = "Ignored a nodeSelector that no made-up node meets, for"
            self._inventory.assumptions.add(statement, subject)
            return self._fitting({}, spec.tolerations, is_daemon)
        if not names:
            statement = "Left out pods whose nodeSelector and tolerations fit no node, of"
            self._inventory.assumptions.add(statement, subject)
        return names

    def choose(self, pod: Key, eligible: list[str], group: str, replica: int) -> str:
        """Replicas go round the nodes, from a start that other workloads don't affect."""
        if (old := self._earlier.get(pod)) and old.node in eligible:
            return old.node
        return eligible[(stable_number(group) + replica) % len(eligible)]

    def _fitting(
        self, selector: schema.Labels, tolerations: list[schema.Toleration], is_daemon: bool
    ) -> list[str]:
        question = repr((selector, tolerations, is_daemon))
        if question not in self._eligible:
            self._eligible[question] = [
                node.key
                for node in self._nodes
                if matches(selector, node.metadata.labels) and _admits(node, tolerations, is_daemon)
            ]
        return self._eligible[question]


def _admits(node: schema.Node, tolerations: list[schema.Toleration], is_daemon: bool) -> bool:
    return (is_daemon or not node.spec.unschedulable) and all(
        taint.effect == "PreferNoSchedule"
        or (is_daemon and taint.key.startswith("node.kubernetes.io/"))
        or any(_tolerates(each, taint) for each in tolerations)
        for taint in node.spec.taints
    )


def _tolerates(toleration: schema.Toleration, taint: schema.Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def place_pods(inventory: Inventory, scheduler: Scheduler) -> None:
    for key, pod in list(inventory.pods.items()):
        if pod.spec.node_name:
            continue
        if eligible := scheduler.eligible(pod.spec, f"Pod {key}"):
            pod.spec.node_name = scheduler.choose(key, eligible, key, 0)
            inventory.assumptions.add("Chose a node for pods", key)
        else:
            del inventory.pods[key]


def run_workloads(
    inventory: Inventory, workloads: list[schema.Workload], scheduler: Scheduler
) -> None:
    total = len(inventory.pods)
    plans = []
    for workload in workloads:
        if not (template := workload.spec.template) or not _replicas(workload):
            continue
        is_daemon = workload.kind == "DaemonSet"
        eligible = scheduler.eligible(template.spec, f"{workload.kind} {workload.key}", is_daemon)
        replicas = len(eligible) if is_daemon or not eligible else _replicas(workload)
        if (total := total + replicas) > MAX_PODS:
            reason = f"brings the cluster past the limit of {MAX_PODS:,} pods"
            raise inventory.error(workload, reason, "spec", "replicas")
        plans.append((workload, template, eligible, replicas))
    for workload, template, eligible, replicas in plans:
        for replica in range(replicas):
            is_daemon = workload.kind == "DaemonSet"
            suffix = eligible[replica] if is_daemon else str(workload.spec.ordinals.start + replica)
            pod = _new_pod(inventory, workload, template, suffix)
            pod.spec.node_name = (
                suffix if is_daemon else scheduler.choose(pod.key, eligible, workload.key, replica)
            )
            inventory.add(pod, made_from=workload)
            inventory.assumptions.add(
                "Made up ready pods, spread over the nodes, for", workload.key
            )


def _replicas(workload: schema.Workload) -> int:
    spec = workload.spec
    if workload.kind != "Job":
        return 1 if spec.replicas is None else spec.replicas
    conditions = workload.status.conditions
    if spec.suspend or any(
        each.holds for each in conditions if each.type in ("Complete", "Failed")
    ):
        return 0
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def _new_pod(
    inventory: Inventory, workload: schema.Workload, template: schema.Pod, suffix: str
) -> schema.Pod:
    namespace, stem = workload.metadata.namespace, workload.metadata.name
    while f"{namespace}/{stem}-{suffix}" in inventory.pods:
        stem += f"-{workload.kind.lower()}"
    name = f"{stem}-{suffix}"
    labels = template.metadata.labels | _controller_labels(workload, name, suffix)
    return schema.Pod(
        api_version="v1",
        kind="Pod",
        metadata=schema.Metadata(name=name, namespace=namespace, labels=labels),
        spec=replace(template.spec),
    )


def _controller_labels(workload: schema.Workload, name: str, suffix: str) -> schema.Labels:
    """Those that Services are known to select by."""
    if workload.kind == "StatefulSet":
        return {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": suffix}
    if workload.kind == "Job":
        return dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.metadata.name)
    return {}
