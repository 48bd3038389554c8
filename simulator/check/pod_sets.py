"""Pods as their authors think of them: a workload at a time, whether it runs or not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain

from msgspec import Struct

from proxy.cluster.objects import Key
from simulator.inputs.selection import LabelIndex
from simulator.model.cluster import Cluster, Identity
from simulator.model.pods import Basis, ContainerPort, Pod, Workload


class PodSet(Struct, frozen=True, eq=False):
    """The pods of one owner that have the same ports. Where it runs none, its template."""

    identity: Identity
    pods: list[Pod]
    workload: Workload | None

    @property
    def sample(self) -> Pod:
        return self.pods[0]

    @property
    def name(self) -> str:
        return self.identity[1].partition("/")[2]

    @property
    def is_scaled_to_zero(self) -> bool:
        is_template = self.workload is not None and self.sample is self.workload.template
        return is_template and self.workload is not None and self.workload.replicas == 0

    @property
    def is_batch(self) -> bool:
        return self.identity[0] in ("Job", "CronJob")

    @property
    def is_understood(self) -> bool:
        """Otherwise an operator makes the pods, and may add labels, ports and containers."""
        return not self.workload or self.workload.is_understood

    def port_for(self, target: int | str, protocol: str) -> ContainerPort | None:
        """The declared port that a targetPort means."""
        ports = (each for each in self.sample.ports if each.protocol == protocol)
        return next((each for each in ports if target in (each.name, each.number)), None)

    def __str__(self) -> str:
        return " ".join(self.identity)


class PodSets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods = list(_pods_and_templates(cluster))
        self._index = LabelIndex((pod.namespace, pod.labels, pod) for pod in self._pods)

    def select(self, namespace: str, selector: Mapping[str, str]) -> list[PodSet]:
        return self._grouped(self._index.select(namespace, dict(selector)))

    @cached_property
    def by_namespace(self) -> dict[str, list[PodSet]]:
        found = defaultdict(list)
        for each in self._grouped(self._pods):
            found[each.sample.namespace].append(each)
        return dict(found)

    @cached_property
    def by_key(self) -> dict[Key, list[PodSet]]:
        found = defaultdict(list)
        for each in chain.from_iterable(self.by_namespace.values()):
            found[each.identity[1]].append(each)
        return dict(found)

    def _grouped(self, pods: Iterable[Pod]) -> list[PodSet]:
        groups: dict[tuple[Identity, object], list[Pod]] = defaultdict(list)
        for pod in pods:
            groups[pod.owner or ("Pod", pod.key), pod.ports].append(pod)
        workloads = self._cluster.workloads
        return [PodSet(owner, pods, workloads.get(owner)) for (owner, _), pods in groups.items()]


def _pods_and_templates(cluster: Cluster) -> Iterator[Pod]:
    owners = set()
    for pod in (*cluster.pods.values(), *cluster.idle_pods.values()):
        if pod.basis is not Basis.ENDPOINT and pod.phase not in ("Succeeded", "Failed"):
            owners.add(pod.owner)
            yield pod
    for identity, workload in cluster.workloads.items():
        if identity not in owners and workload.owner not in cluster.workloads:
            yield workload.template


def ports_text(ports: Iterable[ContainerPort]) -> list[str]:
    texts = (f"{p.number}/{p.protocol}{f' ({p.name})' if p.name else ''}" for p in ports)
    return list(dict.fromkeys(texts))
