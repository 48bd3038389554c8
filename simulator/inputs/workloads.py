"""Makes the pods that controllers would make, and places pods as the scheduler might."""

from bisect import bisect_left
from collections.abc import Mapping

from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.limits import MAX_PODS
from simulator.inputs.ranges import stable_number
from simulator.inputs.selection import matches
from simulator.model.cluster import Pod

# The labels to which a controller gives its workload's name.
_NAME_LABELS = {
    "Job": ("job-name", "batch.kubernetes.io/job-name"),
    "DeploymentConfig": ("deploymentconfig",),
}


class Scheduler:
    def __init__(self, inventory: Inventory, earlier: Mapping[Key, Pod]) -> None:
        self._inventory = inventory
        self._earlier = earlier
        self._eligible: dict[str, list[str]] = {}
        self._nodes = sorted(inventory.nodes.values(), key=lambda node: node.key)
        # Nothing is known of the labels of a node that was not taken from a cluster or written.
        self._are_labels_known = inventory.has_given_nodes

    def eligible(self, spec: schema.PodSpec, subject: str, is_daemon: bool = False) -> list[str]:
        """The names of nodes, in order."""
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
        if (old := self._earlier.get(pod)) and _holds(eligible, old.node):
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


def _holds(in_order: list[str], name: str) -> bool:
    at = bisect_left(in_order, name)
    return in_order[at : at + 1] == [name]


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
            inventory.idle_pods[key] = inventory.pods.pop(key)
            pod.status.phase = "Pending"


def run_workloads(
    inventory: Inventory, workloads: list[schema.Workload], scheduler: Scheduler
) -> None:
    total = len(inventory.pods)
    plans = []
    for workload in workloads:
        if not replicas_of(workload):
            continue
        template = template_of(workload)
        is_daemon = workload.is_like("DaemonSet")
        eligible = scheduler.eligible(template.spec, f"{workload.kind} {workload.key}", is_daemon)
        replicas = len(eligible) if is_daemon or not eligible else replicas_of(workload)
        if (total := total + replicas) > MAX_PODS:
            reason = f"brings the cluster past the limit of {MAX_PODS:,} pods"
            raise inventory.error(workload, reason, "spec", "replicas")
        if not eligible:
            waiting = _new_pod(inventory, workload, template, "0")
            waiting.status.phase = "Pending"
            inventory.idle_pods[waiting.key] = waiting
        plans.append((workload, template, eligible, replicas))
    for workload, template, eligible, replicas in plans:
        for replica in range(replicas):
            is_daemon = workload.is_like("DaemonSet")
            suffix = eligible[replica] if is_daemon else str(workload.spec.ordinals.start + replica)
            pod = _new_pod(inventory, workload, template, suffix)
            pod.spec.node_name = (
                suffix if is_daemon else scheduler.choose(pod.key, eligible, workload.key, replica)
            )
            inventory.add(pod, made_from=workload)
            inventory.assumptions.add(
                "Made up ready pods, spread over the nodes, for", workload.key
            )


def replicas_of(workload: schema.Workload) -> int:
    spec = workload.spec
    if not workload.is_like("Job", "CronJob"):
        return 1 if spec.replicas is None else spec.replicas
    conditions = workload.status.conditions
    if spec.suspend or any(
        each.holds for each in conditions if each.type in ("Complete", "Failed")
    ):
        return 0
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def template_of(workload: schema.Workload) -> schema.Pod:
    """What all of its pods have, with the labels of its controller that Services select by."""
    template, name = workload.spec.template or schema.Pod(), workload.metadata.name
    labels = template.metadata.labels | dict.fromkeys(_NAME_LABELS.get(workload.kind, ()), name)
    metadata = schema.Metadata(name=name, namespace=workload.metadata.namespace, labels=labels)
    spec = template.spec
    if workload.is_like("StatefulSet"):
        spec = replace(spec, subdomain=workload.spec.service_name)
    return schema.Pod(api_version="v1", kind="Pod", metadata=metadata, spec=spec)


def _new_pod(
    inventory: Inventory, workload: schema.Workload, template: schema.Pod, suffix: str
) -> schema.Pod:
    namespace, stem = workload.metadata.namespace, workload.metadata.name
    while (key := f"{namespace}/{stem}-{suffix}") in inventory.pods or key in inventory.makers:
        stem += f"-{workload.kind.lower()}"
    inventory.makers[key] = workload.kind, workload.key
    name = f"{stem}-{suffix}"
    owner = schema.Reference(kind=workload.kind, name=workload.metadata.name)
    metadata = replace(template.metadata, name=name, owner_references=[owner])
    spec = replace(template.spec)
    if workload.is_like("StatefulSet"):
        spec.hostname = name
        metadata.labels = metadata.labels | {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": suffix,
        }
    return schema.Pod(api_version="v1", kind="Pod", metadata=metadata, spec=spec)
